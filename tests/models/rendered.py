"""Pictures of text and of shapes, as inputs for real models."""

from PIL import Image, ImageDraw, ImageFont

LINES = [
    "The bus stops here",
    "Invoice 20481",
    "Platform nine",
    "Keep the door shut",
    "Total 73.50",
    "Open on Sundays",
    "Mind the gap",
    "Room 112 upstairs",
]


def write_lines(folder):
    """A picture of each line, and `labels.tsv` beside the folder."""
    folder.mkdir(exist_ok=True)
    for number, line in enumerate(LINES):
        image = Image.new("RGB", (320, 48), "white")
        ImageDraw.Draw(image).text((8, 6), line, "black", ImageFont.load_default(30))
        image.save(folder / f"line{number}.png")
    (folder.parent / "labels.tsv").write_text(
        "".join(f"line{n}.png\t{line}\n" for n, line in enumerate(LINES))
    )


def write_pages(folder):
    """Three pages with text, and an empty one."""
    folder.mkdir(exist_ok=True)
    for number in range(4):
        image = Image.new("RGB", (320, 224), "white")
        for place, line in enumerate(LINES[3 * number : 3 * number + 3]):
            ImageDraw.Draw(image).text((12, 20 + 64 * place), line, "black", ImageFont.load_default(26))
        image.save(folder / f"page{number}.png")
