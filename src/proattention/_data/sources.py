"""Tell files, folders, Hub data sets and Python objects apart, and read each into a table."""

import csv
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sized
from pathlib import Path
from typing import Any

from .._support.errors import InputError, import_extra
from .._support.files import expanded
from .files import SUFFIXES, decode, read_file, read_text
from .grid import filled_rows
from .names import choose_split, choose_subset, fold, has_splits, quote, refuse_unused
from .table import Row, Table, check_bytes, check_shape, clean, from_records, lines_of

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_NOT_DATA = {"readme", "license", "licence", "notice", "classes", "datasetinfos"}


def read_table(
    source: Any, *, split: str | None = None, subset: str | None = None, encoding: str | None = None
) -> Table:
    """Read any source into rows of text cells, without deciding what its columns mean."""
    if not isinstance(source, str | os.PathLike):
        refuse_unused(None, subset)
        return _read_object(source, split)
    if not os.fspath(source):
        raise InputError("The path is empty.")
    path = Path(expanded(source))
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for an overlong name)
        return _read_folder(path, split, subset, encoding)
    if not os.path.lexists(path) and _is_hub_name(source):
        return _read_hub(str(source), split, subset)
    return _read_with_classes(path, split, subset, encoding)


def _read_with_classes(
    path: Path, split: str | None, subset: str | None, encoding: str | None
) -> Table:
    """Read a file, and the `classes.txt` that AG News and its siblings keep beside theirs."""
    table = read_file(path, split, subset, encoding)
    classes = path.with_name("classes.txt")
    if classes.is_file() and classes.stat().st_size < 2**20:
        lines = decode(classes.read_bytes())[0].split("\n")
        table.listed_classes = [line.strip() for line in lines if line.strip()]
    return table


def _read_folder(
    folder: Path, split: str | None, subset: str | None, encoding: str | None
) -> Table:
    if (folder / "state.json").exists() or (folder / "dataset_dict.json").exists():
        refuse_unused(None, subset)
        datasets = import_extra("datasets", "hub", "Reading a saved data set")
        try:
            return _read_object(datasets.load_from_disk(str(folder)), split)
        except (OSError, KeyError) as error:
            raise InputError(f"The saved data set cannot be read: {error}") from error
    entries = {
        entry.name: entry
        for entry in sorted(folder.iterdir())
        if not entry.name.startswith((".", "~$")) and fold(entry.stem) not in _NOT_DATA
    }
    folders = [name for name, entry in entries.items() if entry.is_dir()]
    files = [name for name in entries if Path(name).suffix.lower() in SUFFIXES]
    class_folders = [entries[name] for name in folders if any(entries[name].glob("*.txt"))]
    if has_splits(folders) and not has_splits(files):
        name = choose_split(folders, split)
        table = _read_folder(entries[name], None, subset, encoding)
    elif len(class_folders) == len(folders) > 1 and not has_splits(files):
        refuse_unused(split, subset)
        return _read_class_folders(class_folders, encoding)
    elif files:
        name = choose_split(files, split)
        table = _read_with_classes(entries[name], None, subset, encoding)
    elif folders:
        name = choose_subset(folders, subset, "folder")
        table = _read_folder(entries[name], split, None, encoding)
    else:
        raise InputError("The folder holds no data file, and no class folders of .txt files.")
    table.notes.insert(0, name)
    return table


def _read_class_folders(folders: list[Path], encoding: str | None) -> Table:
    files = [file for folder in folders for file in sorted(folder.glob("*.txt"))]
    check_shape(len(files))
    check_bytes(sum(file.stat().st_size for file in files))
    records = (
        {"text": decode(file.read_bytes(), encoding)[0], "label": file.parent.name}
        for file in files
    )
    return from_records(enumerate(records, 1), "class folders of text files")


def _is_hub_name(source: Any) -> bool:
    """A mistyped path should be reported as one, not looked up on the Hub."""
    if not isinstance(source, str) or not _HUB_NAME.fullmatch(source):
        return False
    path = Path(source)
    return path.suffix.lower() not in SUFFIXES and not ("/" in source and path.parent.is_dir())


def _read_hub(name: str, split: str | None, subset: str | None) -> Table:
    purpose = "There is no such file or folder. Reading a Hub data set"
    datasets = import_extra("datasets", "hub", purpose)
    try:
        builder = datasets.load_dataset_builder(name, subset)
        splits = builder.info.splits or datasets.get_dataset_split_names(name, subset)
        chosen = choose_split(list(splits), split)
        if builder.info.splits:
            check_shape(builder.info.splits[chosen].num_examples or 0)
        table = _read_object(datasets.load_dataset(name, subset, split=chosen), None)
    except InputError:
        raise
    except Exception as error:  # `datasets` and its HTTP client share no base class of errors
        hint = " Choose a configuration with --subset." if "onfig" in str(error) else ""
        if "/" not in name:
            hint += " A Hub data set is named with its owner, as in stanfordnlp/imdb."
        reason = " ".join(str(error).split())[:400].rstrip(".")
        raise InputError(
            f"There is no such file or folder, and it did not load from the Hub: {reason}.{hint}"
        ) from error
    table.notes[0] = f"Hub data set, split {chosen!r}"
    return table


def _read_object(source: Any, split: str | None) -> Table:
    if isinstance(source, Mapping) and has_splits(list(map(str, source))):
        name = choose_split(source, split)
        table = _read_object(source[name], None)
        table.notes.append(f"split {name!r}")
        return table
    refuse_unused(split, None)
    if isinstance(source, Sized):
        check_shape(len(source))
    table = from_records(enumerate(_records(source), 1), type(source).__name__)
    for column, feature in (getattr(source, "features", None) or {}).items():
        if hasattr(named := getattr(feature, "feature", feature), "names"):  # or a list of them
            table.class_names[column] = named.names
    return table


def _name_parts(row: Any) -> Any:
    """Read (text, label), (text, pair, label) and ((text, pair), label) as just that."""
    if type(row) not in (tuple, list) or len(row) not in (2, 3):
        return row
    if all(type(part) is list and len(part) == len(row[0]) for part in row):
        return {"tokens": row[0], "label": row[-1]}
    if type(row[-1]) is tuple:
        row = [*row[:-1], list(row[-1])]
    texts = row[0] if len(row) == 2 and isinstance(row[0], tuple | list) else row[:-1]
    if not all(isinstance(text, str) or text is None for text in texts) or len(texts) > 2:
        return row
    return {**dict(zip(("text", "text_pair"), texts, strict=False)), "label": row[-1]}


def _records(source: Any) -> Iterable[Any]:
    if hasattr(source, "itertuples"):  # pandas
        values = (
            source.astype(object).where(source.notna(), None).itertuples(index=False, name=None)
        )
        return (dict(zip(source.columns, row, strict=True)) for row in values)
    for method in ("to_dicts", "to_pylist", "tolist"):  # Polars, Arrow, NumPy
        if hasattr(source, method):
            return getattr(source, method)()
    if isinstance(source, Mapping):
        lengths = {
            len(v) if isinstance(v, Sized) and not isinstance(v, str) else None
            for v in source.values()
        }
        if len(lengths) > 1 or None in lengths:
            raise InputError("A dict must hold columns of one length, such as 'text' and 'label'.")
        return (dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True))
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return map(_name_parts, source)
    raise InputError(
        f"Data of type {quote(type(source).__name__)} cannot be read. Give a path, a Hub name, "
        "a data frame or rows such as (text, label)."
    )


def read_prompts(source: Any, headers: Collection[str], **reading: Any) -> Table:
    """`headers` may stand above a bare column, which is then named "prompt"."""
    ending = Path(source).suffix.lower() if isinstance(source, (str, os.PathLike)) else ""
    lines = read_lines(source, reading.get("encoding")) if ending in (".txt", ".csv") else []
    if lines and lines[0].strip(' "').lower() in headers:
        return _one_column(lines, quoted=ending == ".csv", start=1)
    tabbed = ["\t" in line.strip() for line in lines if line.strip()]  # as Excel's text files are
    if ending == ".txt" and not any(tabbed[:1]) and 2 * sum(tabbed) <= len(tabbed):
        return _one_column(lines, quoted=False, start=0)
    return read_table(source, **reading)


def _one_column(lines: list[str], quoted: bool, start: int) -> Table:
    """The reader of tables would split such prompts at their commas."""
    texts = map(",".join, csv.reader(line + "\n" for line in lines)) if quoted else lines
    try:
        rows = filled_rows(Row(number, [clean(text)]) for number, text in enumerate(texts, 1))
    except csv.Error as error:
        raise InputError(f"The file cannot be read: {error}.") from error
    check_shape(len(rows) - start)
    return Table(["prompt"], rows[start:], ["one column"])


def read_lines(path: Any, encoding: str | None = None) -> list[str]:
    return lines_of(read_text(Path(expanded(path)), encoding))
