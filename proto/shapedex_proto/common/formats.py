"""The supported file formats. The client selects a directory's files by these, and the server selects a reader."""

# Lower-case suffixes of files that decode to pixels, and of files that contain outlines or series.
IMAGE_SUFFIXES = frozenset(
    {".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".gif", ".bmp", ".webp", ".avif"}
    | {".ptif", ".ptiff", ".btf", ".tf8", ".jp2", ".jpx", ".jpf", ".j2k", ".j2c", ".jpc", ".jif", ".dib", ".hif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".pdf", ".svg", ".heic", ".heif"}
)
OUTLINE_SUFFIXES = frozenset(
    {".tps", ".nts", ".txt", ".xy", ".csv", ".tsv", ".ts", ".arff", ".json", ".geojson", ".npy", ".parquet"}
)
SUFFIXES = IMAGE_SUFFIXES | OUTLINE_SUFFIXES
FIGURE_SUFFIXES = (".svg", ".pdf", ".png")

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # Classic TIFF and BigTIFF, in both byte orders.

MAX_FILE_BYTES = 1 << 30  # Admits an uncompressed 16-bit RGB scan of 170 megapixels.
MAX_VERTICES = 1_000_000  # Per outline or series. The perimeter of the largest supported page is 70,000 pixels.

# Shared by the client's writers and the server's readers, so that an export can be added again unchanged.
EXPORT_COLUMNS = ("id", "name", "image", "page", "holes", "metadata")  # Of CSV and Parquet. `metadata` is JSON text.
EXTRA_COLUMNS = ("confidence", "review_reason", "external_id", "pixel_size")  # They follow; older exports lack them.
TPS_DETAILS = "shapedex "  # Prefix of a TPS comment that has a shape's name, holes and metadata as JSON.
GEOJSON_NAME, GEOJSON_HOLES = "shapedex_name", "shapedex_holes"  # The feature properties that are not metadata.
GEOJSON_PREFIX = "shapedex_"  # Of the property for each of `EXTRA_COLUMNS`.
GEOJSON_REVERSED = "shapedex_reversed"  # The property of a ring that was reversed to make it counterclockwise.
PARQUET_WRITER = "shapedex export"  # The `created_by` field of a Parquet export.


def quote_newick_label(name: str) -> str:
    """Quote `name`. Each unprintable character becomes a space, because Newick has no escape for a line break.

    An apostrophe becomes a typographic one, because ape and ete3 do not parse Newick's doubled quote.
    """
    printable = "".join(character if character.isprintable() else " " for character in name)
    return "'" + printable.replace("'", "\N{RIGHT SINGLE QUOTATION MARK}") + "'"
