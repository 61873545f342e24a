"""`tensorbus atc`. The help imports this module, so it imports nothing heavy."""

from __future__ import annotations

from typing import Any

import click


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--model", required=True, metavar="FILE", help="The source model.")
@click.option("--framework", default="5", metavar="5", help="5, for ONNX.")
@click.option("--output", required=True, metavar="PATH", help="The file to write; .om is appended.")
@click.option("--soc_version", metavar="CHIP", help="The chip; Ascend310P3 by default.")
@click.option("--input_format", metavar="FORMAT", help="NCHW, NHWC, ND, NCDHW or NDHWC.")
@click.option("--input_shape", metavar="SHAPES", help='As in "a:1,3,224,224;b:-1,1~10".')
@click.option("--dynamic_batch_size", metavar="GEARS", help='As in "1,2,4,8".')
@click.option("--dynamic_image_size", metavar="GEARS", help='As in "224,224;448,448".')
@click.option("--dynamic_dims", metavar="GEARS", help='As in "20,1;40,2": a size for each -1.')
@click.option(
    "--precision_mode",
    metavar="MODE",
    help="force_fp16 (default), allow_fp32_to_fp16 or must_keep_origin_dtype.",
)
@click.option("--precision_mode_v2", metavar="MODE", help="fp16 or origin.")
@click.option("--keep_dtype", metavar="FILE", help="A file of nodes to leave in float32, one on each line.")
@click.option(
    "--output_type", metavar="TYPE", help='FP32, FP16, UINT8 or INT8; or "node:0:FP16;other:0:FP32".'
)
@click.option("--input_fp16_nodes", metavar="NAMES", help='Inputs to take as float16, as in "a;b".')
@click.option("--out_nodes", metavar="NAMES", help='The outputs, as in "node:0;other:1" or by tensor name.')
@click.argument("others", nargs=-1, type=click.UNPROCESSED, metavar="")
def atc(others: tuple[str, ...], **flags: Any) -> None:
    """Build an Ascend offline model (.om) for the simulator."""
    if others:
        unknown = [word.partition("=")[0] for word in others if word.startswith("-")] or others
        known = ", ".join(f"--{parameter.name}" for parameter in atc.params if parameter.name in flags)
        raise click.UsageError(
            f"tensorbus atc does not support {', '.join(map(repr, unknown))}. It takes {known}."
        )
    from tensorbus_ascend_sim._offline.atc import build_om

    path = build_om(**flags)
    click.echo(f"ATC run success: wrote {str(path)!r}", err=True)
