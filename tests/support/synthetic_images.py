"""Synthetic images with the texture of photographs, and indexes of them."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from shapedex_server.copy_detection.descriptors import compute_raster_descriptor
from shapedex_server.copy_detection.image_index import ImageIndex
from shapedex_server.copy_detection.verification import StoredImage
from shapedex_server.ingest.thumbnails import make_thumbnails
from shapedex_server.readers.raster import Raster


def draw_scene(seed, width=200, height=150):
    rng = np.random.default_rng(seed)
    noise = sum(ndimage.gaussian_filter(rng.normal(size=(height, width)), sigma) * sigma for sigma in (2, 5, 12))
    intensity = 125 + 40 * (noise - noise.mean()) / noise.std()
    return Image.fromarray((intensity[..., None] * rng.uniform(0.8, 1.1, 3)).clip(0, 255).astype("u1"))


def draw_icon(letter):
    image = Image.new("L", (256, 256))
    ImageDraw.Draw(image).text((100, 120), letter, fill=255, font_size=30)
    return image


def draw_specimen_card(number="123", colour=(60, 130, 60), seed=0):
    """Return a noisy 800 × 600 photograph of a card with a heading, a specimen and a catalogue number."""
    image = Image.new("RGB", (800, 600), (70, 80, 90))
    draw = ImageDraw.Draw(image)
    draw.rectangle((40, 40, 760, 560), fill=(230, 228, 220))
    draw.text((80, 60), "HERBARIUM, CABINET FOUR", fill=(30, 30, 30), font_size=40)
    draw.polygon([(90, 400), (160, 220), (330, 170), (420, 210), (370, 380), (230, 450)], fill=colour)
    draw.line((90, 400, 420, 210), fill=(190, 200, 150), width=5)
    draw.text((500, 440), f"No. {number}", fill=(30, 30, 30), font_size=56, stroke_width=1)
    noise = np.random.default_rng(seed).normal(0, 2, (600, 800, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype("u1"))


def compute_image_descriptor(image):
    return compute_raster_descriptor(Raster(np.asarray(image)))


def compute_descriptor_columns(images):
    descriptors = [compute_image_descriptor(image) for image in images]
    rows = [
        (descriptor.signature, np.frombuffer(descriptor.view, "u1"), descriptor.blank) for descriptor in descriptors
    ]
    return tuple(map(np.array, zip(*rows, strict=True)))


class MemoryCatalog:
    """An `ImageCatalog` of Pillow images or arrays, whose ids are their indices."""

    def __init__(self, images):
        self.images = images

    def rank_images(self, image_ids):
        return sorted(image_ids, key=lambda image_id: -np.prod(np.shape(self.images[image_id])[:2]))

    def read_images(self, image_ids):
        return {image_id: store_image(self.images[image_id]) for image_id in image_ids}

    def select_compatible(self, image_ids):
        return [True] * len(image_ids)


def store_image(image):
    pixels = np.asarray(image)
    return StoredImage(pixels.shape[1], pixels.shape[0], make_thumbnails(Raster(pixels), [])[0])


def build_image_index(images):
    return ImageIndex(*compute_descriptor_columns(images))
