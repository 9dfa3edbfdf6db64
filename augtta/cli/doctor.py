"""``augtta doctor``."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from augtta.files import check_writable, replacing

if TYPE_CHECKING:
    from augtta.doctor.agreement import Check
    from augtta.doctor.timings import Timing

VERSION = 1


def doctor(
    device: Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. [default: cuda if there is one]")] = None,
    json_path: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Write all of it for a bug report.")
    ] = None,
) -> None:
    """Show what augtta finds on this machine, check its results there, and time it beside its peers.

    It takes about a minute, needs no data and no network, and exits with 1 if a result is wrong.
    """
    if json_path:
        check_writable(json_path)

    from augtta.cli.printing import console
    from augtta.doctor.agreement import check_decoders, check_executors
    from augtta.doctor.environment import describe
    from augtta.doctor.timings import time_all
    from augtta.ranks import resolve_device

    try:
        chosen = resolve_device(device)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--device") from None
    out = console()
    machine = describe(chosen)
    out.print("\n".join(_machine_lines(machine)))

    checks: list[Check] = []
    timings: list[Timing] = []
    try:
        out.print("\nAgreement of executors with the reference, and of decoders with Pillow")
        every = itertools.chain(check_executors(chosen), check_decoders(chosen))
        for subject, group in itertools.groupby(every, lambda check: check.subject):
            checks += (own := list(group))
            out.print(f"  {subject}: {sum(check.passed for check in own)} of {len(own)} agree")
            for check in (check for check in own if not check.passed):
                out.print(f"    MISMATCH in {check.case}: {_difference(check)}")
        out.print("\nImages a second")
        for timing in time_all(chosen):
            timings.append(timing)
            out.print(f"  {timing.work:10} {_rates(timing)}\n  {'':10} ({timing.method})")
    finally:  # a run that crashes is the one that most needs a report
        if json_path:
            _write(json_path, machine, checks, timings)
    if wrong := sum(not check.passed for check in checks):
        raise ValueError(f"{wrong} of {len(checks)} checks failed. Please report this, with the file from --json.")
    out.print(f"\nAll {len(checks)} checks passed.")


def _machine_lines(machine: dict[str, Any]) -> list[str]:
    found = machine["resources"]
    memory = f"{found['memory'] / 2**30:.1f} GiB of memory, of which {found['free_memory'] / 2**30:.1f} are free"
    return [
        "Versions  " + ", ".join(f"{name} {version}" for name, version in machine["versions"].items() if version),
        f"System    {machine['system']}",
        "Devices   " + ", ".join(f"{name} ({kind})" for name, kind in machine["devices"].items()),
        f"Limits    {found['cores']} cores, and {memory}",
        f"Executor  {machine['executor']['name']} on {machine['device']}, since {machine['executor']['reason']}",
        f"Decoder   {machine['decoder']['name']}, since {machine['decoder']['reason']}",
    ]


def _difference(check: "Check") -> str:
    if check.difference is None:
        return check.note
    return f"{check.difference:.3g} {check.note}, and the limit is {check.limit:g}"


def _rates(timing: "Timing") -> str:
    if timing.error:
        return f"not timed: {timing.error}"
    fastest_peer = max(rate for name, rate in timing.rates.items() if name != "augtta")
    rates = ", ".join(f"{name} {rate:,.{int(rate < 100)}f}" for name, rate in timing.rates.items())
    return f"{rates}: {timing.rates['augtta'] / fastest_peer:.1f}× the fastest peer"


def _write(path: Path, machine: dict[str, Any], checks: list["Check"], timings: list["Timing"]) -> None:
    report = {
        "version": VERSION,
        **machine,
        "checks": [vars(check) | {"passed": check.passed} for check in checks],
        "timings": [vars(timing) for timing in timings],
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
