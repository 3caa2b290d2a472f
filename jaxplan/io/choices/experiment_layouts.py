"""The tables that experiment and modelling programs save, described as data."""

import dataclasses
import re
from collections.abc import Iterable, Mapping


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExperimentLayout:
    """One program's conventions. Each pattern must match a whole name or cell, in any letter case.

    Attributes:
        name: The program, for messages.
        signature: Column patterns that identify the layout. Each must match a column.
        roles: A column pattern for each role, used where no column has a conventional name.
        trial_rows: For each column pattern, the pattern that its cell must match in a trial's row.
        screen_columns: If there is a row per screen, the columns that identify a screen.
        screen_order: The column that orders those rows in time.
        loop_columns: The index columns of loops, each filled only on the rows of its loop.
        ignored_columns: Bookkeeping columns, which carry no information about the task.
        sides: If a column of pairs such as `12` gives the options, the choice for each position.
        has_participant_in_path: Whether a file's name gives its participant, session and run.
    """

    name: str
    signature: tuple[str, ...] = ()
    roles: Mapping[str, str] = dataclasses.field(default_factory=dict)
    trial_rows: Mapping[str, str] = dataclasses.field(default_factory=dict)
    screen_columns: str | None = None
    screen_order: str | None = None
    loop_columns: str | None = None
    ignored_columns: str | None = None
    sides: tuple[int, ...] | None = None
    has_participant_in_path: bool = False


_GORILLA_COLUMNS = (
    r"event.?index|(utc|local).?(time|date).*|spreadsheet.?row|zone.*|object.*|[xy].?coordinate"
)
_GORILLA_ROLES = {"participant": r"participant.?private.?id"}

# The first layout whose signature matches applies, and the last matches every table.
LAYOUTS = (
    ExperimentLayout(
        name="PsychoPy",
        signature=(r".+\.thisN",),
        roles={"choice": r".+\.keys"},
        loop_columns=r".+\.thisN",
        ignored_columns=r"(.+\.)?this(RepN|TrialN|Index|Row\.t)|thisN|.+\.(ran|order)",
    ),
    ExperimentLayout(
        name="jsPsych",
        signature=(r"trial.?type", r"trial.?index"),
        roles={"choice": r"(key|button).?press(ed)?"},
        trial_rows={
            r"trial.?type": r"(?!instructions$|preload$|fullscreen$|call-function$|browser-check$"
            r"|external-html$|survey-(text|likert|multi|html)|virtual-chinrest$).*"
        },
        screen_columns=r"trial.?(type|part)|test.?part|task|phase|screen|event|stimulus",
        screen_order=r"trial.?index",
        ignored_columns=r"internal.?node.?id|time.?elapsed|plugin.?version|trial.?index",
    ),
    ExperimentLayout(
        name="Gorilla",
        signature=(r"event.?index", r"zone.?type"),
        roles=_GORILLA_ROLES,
        trial_rows={r"zone.?type": r"response.*"},
        ignored_columns=_GORILLA_COLUMNS,
    ),
    ExperimentLayout(
        name="Gorilla Task Builder 2",
        signature=(r"event.?index", r"response.?type"),
        roles=_GORILLA_ROLES,
        trial_rows={r"response.?type": r"response"},
        ignored_columns=_GORILLA_COLUMNS,
    ),
    ExperimentLayout(
        name="E-Prime",
        signature=(r"experiment.?name", r".+\.RESP(\[.+\])?"),
        roles={"choice": r".+\.RESP(\[.+\])?"},
        ignored_columns=r".+\.(Cycle|Sample)(\[.+\])?|.*List\d*",
    ),
    ExperimentLayout(
        name="BIDS events",
        signature=(r"onset", r"duration"),
        screen_columns=r"(trial|event).?type|event",
        screen_order=r"onset",
        has_participant_in_path=True,
    ),
    ExperimentLayout(
        name="HDDM",
        signature=(r"split.?by|subj.?idx",),
        roles={"participant": r"subj.?idx", "stimulus": r"split.?by"},
    ),
    ExperimentLayout(
        name="hBayesDM's selection task",
        signature=(r"subj.?id", r"type", r"choice", r"reward"),
        roles={"stimulus": r"type"},
        sides=(1, 0),
    ),
    ExperimentLayout(name="hBayesDM", signature=(r"subj.?id",), roles={"choice": r"key.?pressed"}),
    ExperimentLayout(name="one row per trial"),
)


def match_columns(pattern: str | None, header: Iterable[str]) -> list[str]:
    """Returns the columns in `header` whose whole name matches `pattern`, ignoring case."""
    return [name for name in header if pattern and re.fullmatch(pattern, name, re.IGNORECASE)]


def detect_layout(header: list[str]) -> ExperimentLayout:
    """Returns the first of `LAYOUTS` whose signature matches `header`."""
    return next(
        layout
        for layout in LAYOUTS
        if all(match_columns(pattern, header) for pattern in layout.signature)
    )
