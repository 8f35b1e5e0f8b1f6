"""Each kind of file that we write, and how to tell our own earlier output from any other file."""

from collections.abc import Iterable
from dataclasses import dataclass

from yolojax.formats.text import WEIGHTS_START


@dataclass(frozen=True)
class Kind:
    """The patterns are matched against the start of a file.

    Attributes:
        ours: What only our own output matches. None if there is no telling.
        alike: What a file of the same sort matches, whoever wrote it. If the user names one as
            the output, it is moved aside, where any other would be refused.
        endings: Those of `OTHER_FORMATS` that suit it.
        trailed: Whether ours is known by the `MARK` at its end instead.
        copies: Whole contents that are known to be ours.
    """

    title: str
    ours: bytes | None = None
    alike: bytes | None = None
    endings: tuple[str, ...] = ()
    trailed: bool = False
    copies: frozenset[bytes] = frozenset()


def unedited(texts: Iterable[str]) -> Kind:
    """For an output that users are apt to edit: it is ours only while it is one of these."""
    copies = frozenset(text.encode("utf-8", "surrogateescape") for text in texts)
    return Kind("a file that we wrote", copies=copies)


MARK = b"Made by yolojax"
SOURCE = b"; source "  # and a digest, in a drawing or a crop of some input
VIDEO_ENDINGS = (
    ".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".flv", ".ts",
    ".3gp", ".mts", ".m2ts", ".asf",
)  # fmt: skip
# Endings that promise a format. An output of another format is not written under one.
OTHER_FORMATS = frozenset({
    *VIDEO_ENDINGS, ".jpg", ".jpeg", ".png", ".gif", ".svg", ".pdf", ".html", ".htm", ".docx",
    ".md", ".json", ".csv", ".tsv", ".xlsx", ".xml", ".yaml", ".yml", ".zip", ".cfg", ".names",
    ".weights", ".onnx", ".ort", ".tflite", ".litert", ".pb", ".h5", ".keras", ".pt", ".pth",
    ".pte", ".ptl", ".torchscript", ".safetensors", ".npz", ".engine", ".trt", ".plan", ".param",
    ".ncnn", ".mnn", ".mlmodel", ".mlpackage", ".rknn", ".hef", ".blob", ".dlc", ".caffemodel",
})  # fmt: skip

_SCORES = rb'\{\n "version": \d+,\n "(map|top1)": '
_CHECK = rb'\{\n "version": \d+,\n "(bflops|train|diagnostics)": '
_COMPARISON = rb'\{\n "version": \d+,\n "difference": '
_FRAMES = rb'\[\n(\{"frame_id": \d+, "filename": |\]\n\Z)'
# Ours of any kind, Darknet's detections, or a placeholder.
_RESULTS = rb'%s|%s|%s|\s*\[\s*\{\s*"frame_id"|[\s\[\]{}]*\Z' % (_SCORES, _CHECK, _COMPARISON)
_PAGE = (
    rb'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="viewport"[^>]*>'
    rb'<meta http-equiv="Content-Security-Policy" content="default-src &#x27;none&#x27;; img-src'
)

PLAIN = Kind("a file that carries no mark")
RUN_WEIGHTS = Kind("a .weights file", WEIGHTS_START)
# A backbone has seen no images.
BACKBONE = Kind("a backbone", None, WEIGHTS_START + rb"\x00{8}", (".weights",))
CHECKPOINT = Kind("a checkpoint", rb"PK\x03\x04.{26}meta\.npy")
CFG = Kind("an effective cfg", rb"\[net\]\n(\w+=\S*\n|\n\[\w+\]\n)+\n?\S*\Z")
METRICS = Kind("a run's metrics", rb'\{"iteration": \d+, [^\n]*"version": \d+\}\n')
RUN_NOTE = Kind("the note of the latest run", rb'\{\n "version": \d+,\n "data": ')
INIT_RECORD = Kind("init's record", rb'\{\n "version": \d+,\n "digests": ')
LABEL_RECORDS = Kind("a record of labels", rb'\{\n "version": \d+,\n "labels": ')
TRAINED = Kind("a list of trained images", rb'\{\n "version": \d+,\n "trained": ')
SCORES = Kind("JSON that eval wrote", _SCORES, _RESULTS, (".json",))
CHECK = Kind("JSON that check wrote", _CHECK, _RESULTS, (".json",))
COMPARISON = Kind("JSON that compare wrote", _COMPARISON, _RESULTS, (".json",))
DETECTIONS = Kind("JSON of detections", _FRAMES, _RESULTS, (".json",))
COCO_RESULTS = Kind("COCO results", rb'\[\n(\{"image_id": [^\n]*"score": [\d.e-]+\},?\n|\]\n\Z)')
PICTURE = Kind("a picture that we drew", rb"(\xff\xd8\xff|\x89PNG).{0,64}" + MARK)
VIDEO = Kind(
    "a video",
    alike=rb"....(ftyp|moov|mdat)|RIFF....AVI |\x1aE\xdf\xa3|\x00\x00\x01\xba|FLV|0&\xb2u|G@",
    endings=VIDEO_ENDINGS,
    trailed=True,
)
PAGE = Kind("a web page that we wrote", _PAGE, None, (".html", ".htm"))
ONNX = Kind("an ONNX model that we exported", rb"\x08.\x12\x07yolojax", None, (".onnx",))
SWEEP_RESULTS = Kind("a sweep's results", rb"(\xef\xbb\xbf)?trial,state,[^\n]*,version\r?\n")
DOUBTS = Kind("a list of doubtful images", rb"image,reason,version\r\n")
WORK_LIST = Kind(
    "a work list that we wrote", rb"suspicion,reason,[^\n]*,version\r\n", None, (".csv",)
)
COUNTS = Kind("a list of crossings", rb"line,frame,time,id,class,direction\r\n", None, (".csv",))
TRACKS = Kind(
    "a list of tracks", None, rb"(-?[\d.]+,){7}-1,-1,-1\n", (".csv",), copies=frozenset([b""])
)
NCNN_FACTS = Kind("an ncnn export's description", rb'\{"yolojax":', None, (".json",))
EVENTS = Kind("TensorBoard's events", rb".{0,80}brain\.Event:2.{4}(\Z|.{0,200}train/rate)")
LOG = Kind("a log that we wrote", MARK)
