"""The command `tensorbus atc`. `tensorbus --help` imports this module, so it imports nothing heavy."""

from __future__ import annotations

import shlex
from typing import Any

import click

from tensorbus_ascend_sim._offline.flags import NUMERIC_FLAGS, TUNING_FLAGS


class _AtcCommand(click.Command):
    """A command that also takes flags with `-` for `_`, with one dash, or cut to a unique prefix."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = [each.opts[0] for each in self.get_params(ctx) if isinstance(each, click.Option)]

        def in_full(word: str) -> str:
            flag, equals, value = word.partition("=")
            if not word.startswith("--") and f"-{flag}" not in known:
                return word
            flag = "--" + flag.lstrip("-").replace("-", "_")
            matches = [each for each in known if each.startswith(flag)]
            return (matches[0] if len(matches) == 1 else flag) + equals + value

        return super().parse_args(ctx, [in_full(word) for word in args])


@click.command(
    cls=_AtcCommand,
    context_settings={"ignore_unknown_options": True},
    params=[click.Option([f"--{name}"], hidden=True) for name in (*TUNING_FLAGS, *NUMERIC_FLAGS)],
)
@click.option("--model", required=True, metavar="FILE", help="The source model.")
@click.option("--mode", type=click.Choice(["0"]), hidden=True, expose_value=False)  # the others write no .om
@click.option("--framework", default="5", metavar="5", help="5, for ONNX.")
@click.option("--output", required=True, metavar="PATH", help="The file to write; .om is appended.")
@click.option("--soc_version", metavar="CHIP", help="The chip; Ascend310P3 by default.")
@click.option("--input_format", metavar="FORMAT", help="NCHW, NHWC, ND, NCDHW or NDHWC.")
@click.option("--input_shape", metavar="SHAPES", help='As in "a:1,3,224,224;b:-1,1~10".')
@click.option("--input_shape_range", hidden=True)
@click.option("--dynamic_batch_size", metavar="GEARS", help='As in "1,2,4,8".')
@click.option("--dynamic_image_size", metavar="GEARS", help='As in "224,224;448,448".')
@click.option("--dynamic_dims", metavar="GEARS", help='As in "20,1;40,2": a size for each -1.')
@click.option("--insert_op_conf", metavar="FILE", help="A file of static AIPP settings.")
@click.option(
    "--precision_mode",
    metavar="MODE",
    help="force_fp16 (default), allow_fp32_to_fp16, must_keep_origin_dtype, or another of the vendor's.",
)
@click.option("--precision_mode_v2", metavar="MODE", help="fp16, origin, or another of the vendor's.")
@click.option("--keep_dtype", metavar="FILE", help="A file of nodes to leave in float32, one on each line.")
@click.option(
    "--output_type", metavar="TYPE", help='FP32, FP16, UINT8 or INT8; or "node:0:FP16;other:0:FP32".'
)
@click.option("--input_fp16_nodes", metavar="NAMES", help='Inputs to take as float16, as in "a;b".')
@click.option("--out_nodes", metavar="NAMES", help='The outputs, as in "node:0;other:1" or by tensor name.')
@click.argument("others", nargs=-1, type=click.UNPROCESSED, metavar="")
def atc(others: tuple[str, ...], **flags: Any) -> None:
    """Build an Ascend offline model (.om) for the simulator.

    The vendor's flags that only tune or log, such as --log, are taken and ignored. Those that would change
    the numbers on a chip, such as --modify_mixlist, are ignored with a warning.
    """
    from tensorbus.plugin import did_you_mean
    from tensorbus_ascend_sim._hardware.chips import DEFAULT_SOC
    from tensorbus_ascend_sim._offline.atc import build_om

    if others:
        unknown = [word.partition("=")[0] for word in others if word.startswith("-")] or others
        advice = did_you_mean(unknown[0], [f"--{name}" for name in flags])
        raise click.UsageError(f"tensorbus atc does not support {', '.join(map(repr, unknown))}.{advice}")
    given = {name: value for name, value in flags.items() if value is not None}
    path = build_om(**given)
    given["output"] = given["output"].removesuffix(".om")
    given.setdefault("soc_version", DEFAULT_SOC)
    command = " ".join(f"--{name}={shlex.quote(value)}" for name, value in given.items())
    click.echo(f"ATC run success: wrote {str(path)!r}")
    click.echo(
        "note: this file is for Tensorbus's simulator alone, and no chip can run it. "
        f"With Huawei's CANN toolkit, this builds the real one:\n  atc {command}",
        err=True,
    )
