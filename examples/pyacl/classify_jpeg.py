"""Classify JPEG files, which DVPP decodes and resizes. This is plain pyACL, as for a card.

usage: classify_jpeg.py MODEL.om PICTURE.jpg...

The model takes 224 x 224 pixels of NV12, so build it with --insert_op_conf=aipp.cfg.
"""

import sys
from contextlib import ExitStack, closing
from pathlib import Path

import acl
import numpy as np
from classify import ACL_MEMCPY_HOST_TO_DEVICE, Classifier, check

NV12 = 1
SIDE = 224
media = acl.media


def align(size, multiple):
    return (size + multiple - 1) // multiple * multiple


def allocate(cleanup, size):
    """Allocate DVPP memory, which `cleanup` frees."""
    pointer, ret = media.dvpp_malloc(size)
    check("dvpp_malloc", ret)
    cleanup.callback(media.dvpp_free, pointer)
    return pointer


def picture(cleanup, width, height, width_stride, height_stride):
    """Create the description of an NV12 picture and its memory, which `cleanup` frees."""
    size = width_stride * height_stride * 3 // 2
    desc = media.dvpp_create_pic_desc()
    cleanup.callback(media.dvpp_destroy_pic_desc, desc)
    media.dvpp_set_pic_desc_data(desc, allocate(cleanup, size))
    media.dvpp_set_pic_desc_size(desc, size)
    media.dvpp_set_pic_desc_format(desc, NV12)
    media.dvpp_set_pic_desc_width(desc, width)
    media.dvpp_set_pic_desc_height(desc, height)
    media.dvpp_set_pic_desc_width_stride(desc, width_stride)
    media.dvpp_set_pic_desc_height_stride(desc, height_stride)
    return desc


def scores(classifier, jpeg):
    """Decode and resize a JPEG on the device, and return the model's score for each class."""
    with ExitStack() as cleanup:
        stream, ret = acl.rt.create_stream()
        check("create_stream", ret)
        cleanup.callback(acl.rt.destroy_stream, stream)
        channel = media.dvpp_create_channel_desc()
        cleanup.callback(media.dvpp_destroy_channel_desc, channel)
        check("dvpp_create_channel", media.dvpp_create_channel(channel))
        cleanup.callback(media.dvpp_destroy_channel, channel)
        config = media.dvpp_create_resize_config()
        cleanup.callback(media.dvpp_destroy_resize_config, config)

        source, size = acl.util.bytes_to_ptr(jpeg), len(jpeg)
        width, height, _, ret = media.dvpp_jpeg_get_image_info(source, size)
        check("dvpp_jpeg_get_image_info", ret)
        on_device = allocate(cleanup, size)
        check("memcpy", acl.rt.memcpy(on_device, size, source, size, ACL_MEMCPY_HOST_TO_DEVICE))
        decoded = picture(cleanup, width, height, align(width, 128), align(height, 16))
        small = picture(cleanup, SIDE, SIDE, align(SIDE, 16), align(SIDE, 2))
        check("decode", media.dvpp_jpeg_decode_async(channel, on_device, size, decoded, stream))
        check("synchronize_stream", acl.rt.synchronize_stream(stream))
        check("resize", media.dvpp_vpc_resize_async(channel, decoded, small, config, stream))
        check("synchronize_stream", acl.rt.synchronize_stream(stream))

        data, size = media.dvpp_get_pic_desc_data(small), media.dvpp_get_pic_desc_size(small)
        check("update_data_buffer", acl.update_data_buffer(classifier.input.buffer, data, size))
        check(
            "execute", acl.mdl.execute(classifier.model, classifier.input.dataset, classifier.output.dataset)
        )
        return np.frombuffer(classifier.output.read(), np.float32)


def main(model, *paths):
    with closing(Classifier(model)) as classifier:
        for path in paths:
            found = scores(classifier, Path(path).read_bytes())
            print(f"{path}:", ", ".join(f"class {n} ({found[n]:.4f})" for n in np.argsort(-found)[:5]))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
