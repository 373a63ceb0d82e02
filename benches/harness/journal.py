"""Saves each run when it finishes, so that a stopped benchmark can resume."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

import machine
from options import prepare_output
from runner import TEALIGHT, Record, Reports, Runner, run_rounds, summaries

FORMAT = 1


class Journal:
    """An entry is one comparison: its `settings`, and its `reports` by runner and round."""

    def __init__(self, path: Path) -> None:
        prepare_output(path)
        self.path, self.has_failed = path, False
        self.machine = f"{machine.processor()}, {machine.instructions()}"
        self.entries: dict[str, Record] = self.read() if path.stat().st_size else {}

    def read(self) -> dict[str, Record]:
        try:
            saved = json.loads(self.path.read_text())
            is_known, place = saved["format"] == FORMAT, saved["machine"]
            entries: dict[str, Record] = saved["entries"]
        except (ValueError, LookupError, TypeError):
            is_known = False
        advice = "Remove it, or name another file with --results"
        if not is_known:
            raise SystemExit(f"{self.path} is not a results file of this version. {advice}")
        if place != self.machine:
            raise SystemExit(f"{self.path} is from {place}, but this is {self.machine}. {advice}")
        return entries

    def save(self) -> None:
        saved = {"format": FORMAT, "machine": self.machine, "entries": self.entries}
        draft = self.path.with_name(self.path.name + ".part")
        draft.write_text(json.dumps(saved, indent=1) + "\n")
        draft.replace(self.path)

    def forget(self, keys: Collection[str], sides: Collection[str]) -> None:
        """Drops these sides from these entries, or all sides if none is named."""
        for key in self.entries.keys() & keys:
            reports = self.entries[key]["reports"]
            for name in list(reports):
                if not sides or name.partition(",")[0] in sides:
                    del reports[name]
        self.save()

    def run(self, key: str, settings: Record, runners: Sequence[Runner], rounds: int) -> None:
        """Runs the rounds that are missing or have failed. New settings empty the entry first."""
        if self.entries.get(key, {}).get("settings") != settings:
            self.entries[key] = {"settings": settings, "reports": {}}
        reports: Reports = self.entries[key]["reports"]
        for name in reports.keys() & {runner.name for runner in runners}:
            reports[name] = [report for report in reports[name] if "error" not in report]

        def save() -> None:
            for name, own in reports.items():
                if own and name.startswith(TEALIGHT):
                    own[-1].setdefault("version", machine.commit())
            self.save()

        run_rounds(runners, rounds, reports, save)
        for runner in runners:
            if error := reports[runner.name][-1].get("error"):
                print(f"  {runner.name} failed: " + error.replace("\n", "\n    "), flush=True)
                self.has_failed = True

    def settings(self, key: str) -> Record:
        settings: Record = self.entries[key]["settings"]
        return settings

    def reports(self, key: str) -> Reports:
        """The reports of the runners that have finished a round and have not failed."""
        reports: Reports = self.entries.get(key, {}).get("reports", {})
        return {name: own for name, own in reports.items() if own and "error" not in own[-1]}

    def results(self, key: str) -> dict[str, Record]:
        return summaries(self.reports(key))

    def commits(self, keys: Collection[str]) -> str:
        """The commits at which tealight was measured for these entries."""
        runs = (run for key in keys for run in self.reports(key).items())
        reports = (report for name, own in runs if name.startswith(TEALIGHT) for report in own)
        commits = sorted({f"`{report['version']}`" for report in reports if report["version"]})
        return " and ".join(commits) or "an unknown commit"
