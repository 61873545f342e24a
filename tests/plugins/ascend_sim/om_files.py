"""Vendor-style `.om` files, built byte by byte from the format's description."""

import struct


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def attribute(number, key, value):
    """An integer, text, or a list of either."""
    if isinstance(value, list):
        content = field(1, b"".join(field(3 if isinstance(item, int) else 2, item) for item in value))
    else:
        content = field(3 if isinstance(value, int) else 2, value)
    return field(number, field(1, key) + field(2, content))


def descriptor(dtype, shape, layout=b"ND", size=0):
    return (
        field(2, dtype)
        + field(3, b"".join(field(1, dim) for dim in shape))
        + field(4, layout)
        + field(10, size)
    )


def om_file(model_def, *, new_table=False, encrypt=0, count=5, extra_length=0):
    entries = [(0, 0, len(model_def)), *((kind, 1000 * kind, 0) for kind in range(1, 5))]
    counter, entry = ("<I4x", "<I4xQQ") if new_table else ("<I", "<III")
    body = struct.pack(counter, count) + b"".join(struct.pack(entry, *each) for each in entries) + model_def
    header = bytearray(256)
    struct.pack_into("<4sII", header, 0, b"IMOD", 256, 0x20000000)
    struct.pack_into("<Q" if new_table else "<I", header, 184 if new_table else 76, len(body) + extra_length)
    header[80] = encrypt
    return bytes(header) + body


EMPTY_MODEL = field(2, 123) + field(7, b"")


def adder(*, new_table=False, batches=()):
    """float32 `a` and `b` [2, 3] to `sum`. They are listed out of order; a new file shortens its keys."""
    index = b"\0\x02" if new_table else b"index"
    tensor = descriptor(1, [2, 3], b"NCHW", 64)
    origin = attribute(10, b"_mbatch_origin_input_dims", [-1, 3]) if batches else b""
    ops = [
        field(1, name) + field(2, b"Data") + attribute(10, index, position) + origin + field(34, tensor)
        for name, position in ((b"b", 1), (b"a", 0))
    ]
    if batches:
        ops.append(field(1, b"ascend_mbatch_shape_data") + field(2, b"Data") + field(34, descriptor(8, [1])))
        gears = {b"mbatch_dynamic_type": 1, b"_batch_num": len(batches)}
        gears |= {b"_pred_value_%d" % n: [batch] for n, batch in enumerate(batches)}
        ops.append(field(2, b"Case") + b"".join(attribute(10, *item) for item in gears.items()))
    ops.append(field(2, b"NetOutput") + field(5, b"add:0") + field(33, tensor))
    attributes = {
        b"memory_size": 4096,
        b"weight_size": 512,
        b"stream_num": 2,
        b"event_num": 1,
        b"target_type": b"MINI",
        b"soc_version": b"Ascend310",
        b"attr_name_enum": [b"other", b"index"],
        b"attr_model_out_nodes_name": [b"add:0:sum"],
    }
    model_def = field(1, b"adder") + field(2, 2) + field(7, b"".join(field(6, op) for op in ops))
    return om_file(
        model_def + b"".join(attribute(11, *item) for item in attributes.items()), new_table=new_table
    )
