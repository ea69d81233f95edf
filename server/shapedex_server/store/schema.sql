-- Format 2. Ids are never reused, and increase in insertion order.
-- There are no primary keys: their indexes would keep checkpoints from dropping deleted rows.
-- Thumbnails and outlines are stored uncompressed: compression costs time and saves no space.
-- A migration adds the new columns to the existing tables, and then runs this script for the new tables.

CREATE TABLE IF NOT EXISTS shapedex (
    format_version INTEGER NOT NULL,
    next_collection_id BIGINT NOT NULL,
    next_image_id BIGINT NOT NULL,
    next_shape_id BIGINT NOT NULL,
    next_annotation_id BIGINT,
    store_id VARCHAR,                 -- a random UUID, which copies of the store share
    last_backup_time DOUBLE,          -- seconds since 1970
    file_epoch VARCHAR,               -- these two identify a write-ahead log of another copy of the store
    log_epoch VARCHAR
);

CREATE TABLE IF NOT EXISTS collections (
    id BIGINT NOT NULL,
    name VARCHAR NOT NULL,
    length INTEGER NOT NULL,
    normalize VARCHAR NOT NULL,       -- 'mean' or 'zscore'
    word_length INTEGER NOT NULL,
    alphabet INTEGER NOT NULL,
    tracing JSON NOT NULL,            -- the fields of TracingSettings
    metadata_types JSON NOT NULL,     -- for each metadata key, its SQL type in a `where`
    uuid VARCHAR,                     -- random, so it differs from that of any collection in another store
    is_temporary BOOLEAN DEFAULT false
);

-- One row for each page of each added file. A file whose content changes gets new rows.
CREATE TABLE IF NOT EXISTS images (
    id BIGINT NOT NULL,
    collection_id BIGINT NOT NULL,
    source VARCHAR NOT NULL,          -- the host name of the client, or the `source` option
    path VARCHAR NOT NULL,
    page INTEGER NOT NULL,
    width INTEGER,                    -- NULL for a file of outlines or series
    height INTEGER,
    digest VARCHAR NOT NULL,          -- the SHA-256 of the file
    traced_with VARCHAR,              -- objects, then a digest of region, min_size and mask; NULL after a partial read
    metadata JSON,
    metadata_by_name JSON,            -- the rows of a metadata table that were last applied to single shapes
    dropped JSON,                     -- [{reason, count, boxes}]
    thumbnail BLOB USING COMPRESSION uncompressed,
    file_size BIGINT                  -- in bytes; NULL for a page that was migrated from format 1
);

-- The other sources that added an identical file at the same path as an image.
CREATE TABLE IF NOT EXISTS shared_images (
    image_id BIGINT NOT NULL,
    source VARCHAR NOT NULL
);

-- The shapes as queries see them: as traced or read, with their annotations applied.
CREATE TABLE IF NOT EXISTS shapes (
    id BIGINT NOT NULL,
    collection_id BIGINT NOT NULL,
    image_id BIGINT,                  -- NULL for a shape that was added as an array
    name VARCHAR NOT NULL,
    x DOUBLE,                         -- the bounding box; it, area, outline and pose are NULL for a bare series
    y DOUBLE,
    width DOUBLE,
    height DOUBLE,
    area DOUBLE,
    radius DOUBLE,                    -- the mean of the series before it was normalized
    holes INTEGER NOT NULL,
    touches_border BOOLEAN NOT NULL,
    metadata JSON,                    -- its own and its image's
    sax_word VARCHAR NOT NULL,
    sax_shift INTEGER NOT NULL,
    sax_error FLOAT NOT NULL,
    series FLOAT[] NOT NULL,
    outline DOUBLE[2][] USING COMPRESSION uncompressed,  -- (x, y), y down
    pose FLOAT[],                     -- low harmonics of the outline, which convert a shift to an angle
    thumbnail BLOB USING COMPRESSION uncompressed,       -- NULL if the image's thumbnail has enough resolution
    confidence DOUBLE DEFAULT 1,      -- the probability that the outline is one whole specimen
    review_reason VARCHAR,            -- the cause of a confidence under 0.5
    segmentation_method VARCHAR,      -- NULL for a shape that was not traced, or was migrated from format 1
    external_id VARCHAR,              -- the caller's key, unique in the collection
    pixel_size DOUBLE,                -- in mm: the manual one, else that in the metadata, else the default one
    feret_length DOUBLE,              -- the maximum Feret diameter, in pixels
    feret_breadth DOUBLE,             -- the extent perpendicular to it
    perimeter DOUBLE,
    hole_area DOUBLE,                 -- NULL if there are holes of unknown area
    manual_pixel_size DOUBLE,         -- from `set_scale`
    default_pixel_size DOUBLE,        -- from the add's options, a scale bar or the file's calibration
    size STRUCT(length DOUBLE, breadth DOUBLE, perimeter DOUBLE, area DOUBLE, net_area DOUBLE)  -- in mm
);

-- The rows of `shapes` as they were before a correction, confirmation or rejection, so that it can be reverted.
CREATE TABLE IF NOT EXISTS original_shapes AS FROM shapes LIMIT 0;

-- Descriptors that are computed at first use. A row is deleted with its shape, and when the outline changes.
CREATE TABLE IF NOT EXISTS descriptors (
    shape_id BIGINT NOT NULL,
    name VARCHAR NOT NULL,            -- identifies the algorithm and its version
    value BLOB NOT NULL USING COMPRESSION uncompressed
);

CREATE TABLE IF NOT EXISTS signatures (
    image_id BIGINT NOT NULL,
    signature INTEGER[] NOT NULL,     -- 25 pulse counts, then 25 edge counts
    blank BOOLEAN NOT NULL,
    view BLOB NOT NULL USING COMPRESSION uncompressed    -- the copy-detection descriptor
);

-- The copy-detection descriptors of the figures on a plate. They last as long as the image, even if a shape is deleted.
CREATE TABLE IF NOT EXISTS figure_views (
    image_id BIGINT NOT NULL,
    figure INTEGER NOT NULL,          -- the number in its shape's name
    view BLOB NOT NULL USING COMPRESSION uncompressed
);

-- What a person entered about one figure or one whole page. It cannot be recomputed from the files.
CREATE TABLE IF NOT EXISTS annotations (
    id BIGINT NOT NULL,
    collection_id BIGINT NOT NULL,
    image_id BIGINT,                  -- in `images` or, if orphaned, `previous_images`; NULL for an array's shape
    shape_id BIGINT,                  -- NULL for a whole page, and if orphaned
    is_page BOOLEAN DEFAULT false,    -- whether it applies to the page and all its shapes
    metadata JSON,                    -- a JSON null removes a key
    pixel_size DOUBLE,                -- in mm
    is_added BOOLEAN DEFAULT false,   -- whether `outline` is a figure that tracing missed
    is_confirmed BOOLEAN DEFAULT false,
    is_rejected BOOLEAN DEFAULT false,
    is_orphaned BOOLEAN DEFAULT false,
    figure_name VARCHAR,              -- if orphaned: the name of its shape, or of a page's only shape
    figure_outline DOUBLE[2][] USING COMPRESSION uncompressed,  -- its outline, or a page's largest; for a series, (index, value)
    outline DOUBLE[2][] USING COMPRESSION uncompressed          -- the corrected or added outline
);

-- The pages that orphaned annotations were entered on, with the columns of `images` that identify their content.
CREATE TABLE IF NOT EXISTS previous_images AS
    SELECT id, collection_id, source, path, page, width, height, digest, metadata_by_name, thumbnail FROM images LIMIT 0;

-- The pairs of pages that a person marked as not duplicates.
CREATE TABLE IF NOT EXISTS distinct_images (
    collection_id BIGINT NOT NULL,
    digest VARCHAR NOT NULL,
    page INTEGER NOT NULL,
    other_digest VARCHAR NOT NULL,
    other_page INTEGER NOT NULL
);

-- The responses of recent writes, so that a retry has no effect.
CREATE TABLE IF NOT EXISTS receipts (
    id VARCHAR NOT NULL,
    written DOUBLE NOT NULL,          -- seconds since 1970
    answer BLOB NOT NULL,
    request_digest VARCHAR            -- the SHA-256 of the request
);
