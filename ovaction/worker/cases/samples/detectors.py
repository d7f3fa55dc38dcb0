"""Knows a detector's layout by its ports and side files. The layout also tells how most of them take images."""

from collections.abc import Mapping, Sequence

from msgspec.structs import asdict, replace

from ovaction.config.values import Preprocess
from ovaction.text import one_line, shape_in_words
from ovaction.worker.cases.samples.conventions import is_ultralytics_detr
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.cases.samples.pictures import Size
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.runtimes.side_files import SideFiles

Shapes = Mapping[str, Sequence[int | str]]  # of the outputs

STRIDES = (8, 16, 32, 64)  # of a YOLO's grids. Most have only the first three.
_LETTERBOX = Preprocess(fit="letterbox", mean=0, std=1)
_STRETCHED = Preprocess(fit="stretch", mean=0, std=1)
# Each layout, with how it takes images where no side file says so.
LAYOUTS: dict[str, Preprocess | None] = {
    "yolov5": _LETTERBOX,
    "yolov8": _LETTERBOX,
    "yolo26": _LETTERBOX,
    "yolo-detr": _STRETCHED,
    "yolox": Preprocess(fit="corner", mean=0, std=1, scale=1, order="bgr"),
    "detr": None,
    "rt-detr": None,
    "d-fine": _STRETCHED,
    "rf-detr": Preprocess(fit="stretch", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "ssd": None,
    "otx": None,
}


def usual_rule(layout: str, rule: Preprocess | None) -> Preprocess | None:
    """The user's rule, with what it leaves open filled in."""
    usual = LAYOUTS[layout]
    given = {key: value for key, value in asdict(rule or Preprocess()).items() if value is not None}
    return usual and replace(usual, **({"fit": None} if "crop" in given else {}) | given)


def fitting_layouts(shapes: Shapes) -> list[str]:
    """All by which these outputs could be read."""
    if {"logits", "pred_boxes"} <= shapes.keys():
        return ["detr", "rt-detr"]
    if {"labels", "boxes", "scores"} <= shapes.keys():
        return ["d-fine"]
    if "labels" in shapes and rows_output(shapes, 5):
        return ["otx"]
    if {"dets", "labels"} <= shapes.keys():
        return ["rf-detr"]
    if any(len(shape) == 4 and shape[1] == 1 and shape[3] == 7 for shape in shapes.values()):
        return ["ssd"]
    name = rows_output(shapes)
    if name is None:
        return []
    _, rows, columns = shapes[name]
    names = ["yolov8"] if isinstance(rows, str) or rows > 4 else []
    if isinstance(columns, str) or columns > 5:
        names += ["yolov5", "yolox", "yolo26"]
    return names + (["yolo-detr"] if isinstance(columns, str) or columns > 4 else [])


def rows_output(shapes: Shapes, columns: int | None = None) -> str | None:
    """The first output that has a row of numbers for each box."""
    if columns:
        named = (name for name in ("boxes", "bboxes", "dets") if len(shapes.get(name, ())) in (2, 3))
        return next((name for name in named if shapes[name][-1] == columns), None)
    return next((name for name, shape in shapes.items() if len(shape) == 3), None)


def likely_layouts(shapes: Shapes, side_files: SideFiles, frame: Size | None) -> list[str]:
    """Those that the side files or the sizes speak for. Without any, the model may be no detector at all."""
    fitting = fitting_layouts(shapes)
    if "rt-detr" in fitting:
        # A DETR with a softmax has one more column, for no object.
        count, columns = len(side_files.table("config.json").get("id2label") or ()), shapes["logits"][-1]
        return ["detr"] if count and columns == count + 1 else ["rt-detr"] if columns == count else fitting
    name = rows_output(shapes)
    if name is None or not any(layout.startswith("yolo") for layout in fitting):
        return fitting
    _, rows, columns = shapes[name]
    said = _by_metadata(side_files, rows, columns) or _by_size(rows, columns, frame)
    return [layout for layout in said if layout in fitting]


def _by_metadata(side_files: SideFiles, rows: int | str, columns: int | str) -> list[str]:
    task, arguments = side_files.metadata("task"), side_files.metadata("args")
    if task in ("detect", "segment", "pose", "obb") and side_files.metadata("names"):
        if is_ultralytics_detr(side_files):
            return ["yolo-detr"]
        has_nms = side_files.metadata("end2end") is True or (isinstance(arguments, dict) and arguments.get("nms"))
        return ["yolo26"] if has_nms or columns == 6 else ["yolov8"]
    if not task and side_files.metadata("stride") and side_files.metadata("names"):
        return ["yolov5"]
    kind = str(ModelInfo(side_files)("model_type")).lower()
    if kind == "yolox":
        return ["yolox"]
    return (
        ["yolov8"] if kind.startswith("yolo") and isinstance(columns, int) and columns > max(_size(rows), 300) else []
    )


def _by_size(rows: int | str, columns: int | str, frame: Size | None) -> list[str]:
    """A YOLO has one box for each cell of its grids, or three."""
    cells = [cells_of(frame, STRIDES[:levels]) for levels in (3, 4)] if frame and min(frame) >= STRIDES[2] else []
    if columns in cells and _size(rows) < _size(columns) and _size(rows) - 1 not in cells:
        return ["yolov8"]
    if _size(rows) / 3 in cells:
        return ["yolov5"]
    if rows in cells:
        return ["yolox", "yolov5"]
    return ["yolo26", "yolo-detr"] if columns == 6 and _size(rows) >= 100 else []


def _size(size: int | str) -> int:
    return size if isinstance(size, int) else 0


def cells_of(frame: Size, strides: Sequence[int]) -> int:
    return sum((frame[0] // stride) * (frame[1] // stride) for stride in strides)


def layout_of(shapes: Shapes, side_files: SideFiles, frame: Size | None, ruled: str | None, lent: str | None) -> str:
    """Raises a Fault unless just one fits. `lent` is the other version's setting, which may settle a doubt."""
    fitting, likely = fitting_layouts(shapes), likely_layouts(shapes, side_files, frame)
    if ruled in fitting:
        return str(ruled)
    if len(likely) == 1 and (ruled is None or ruled in LAYOUTS):
        return likely[0]
    if not ruled and lent in (likely or fitting):
        return str(lent)
    outputs = one_line(", ".join(f'"{name}" {shape_in_words(tuple(shape))}' for name, shape in shapes.items()), 300)
    if not fitting:
        message = f"The outputs ({outputs}) are in no known layout of a detector. Give the rule a scorer."
        raise bad_data(message, "a detector's layout is unknown")
    problem = f'layout = "{one_line(ruled, 40)}" doesn\'t fit' if ruled else "Nothing says how to read"
    message = f"{problem} the detector's outputs ({outputs}). These fit: {', '.join(likely or fitting)}."
    raise Fault(
        "bad-test-data", f"{message} Fill in this rule:", "a detector's layout is unknown", ('layout = "NAME"',)
    )
