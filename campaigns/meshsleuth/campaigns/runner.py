"""Run a prepared plan from its first experiment to its result."""

import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from meshsleuth.campaigns import archive, conclusions
from meshsleuth.campaigns.collectors.base import Collection
from meshsleuth.campaigns.coverage import experiments_for_points
from meshsleuth.campaigns.journal import Journal, debts_of
from meshsleuth.campaigns.preparation import Prepared, PreparedExperiment, Site, check_live
from meshsleuth.campaigns.results import Campaign, ExperimentResult, Run
from meshsleuth.campaigns.stacks import Health, clock_offset_s
from meshsleuth.campaigns.stored_plans import keep
from meshsleuth.campaigns.trial import (
    Bench,
    NoGoldenRunError,
    StillActiveError,
    StoppedError,
    Trial,
)
from meshsleuth.common.errors import UserError


class Runner:
    def __init__(self, prepared: Prepared, campaign_id: str, tell: Callable[[str], None]) -> None:
        self._prepared = prepared
        self._id = campaign_id
        self._tell = tell
        self._secrets = prepared.source.secrets
        self._stop = threading.Event()
        self._saving = threading.Lock()
        self._conclusions = ThreadPoolExecutor(1)
        self._analyses: list[Future[None]] = []

    def run(self) -> Campaign:
        prepared = self._prepared
        sites = {experiment.site.name: experiment.site for experiment in prepared.experiments}
        with ExitStack() as held:
            try:
                self._claim(list(sites.values()), held)
                check_live(prepared)
                offsets = {name: clock_offset_s(site.stack) for name, site in sites.items()}
            except UserError as error:
                raise type(error)(self._secrets.hide(str(error))) from None
            held.enter_context(self._stopping_on_signals())
            self._begin()
            benches = {name: self._bench(site, offsets[name]) for name, site in sites.items()}
            self._survey(benches)
            lanes: dict[str, list[int]] = defaultdict(list)
            for number, experiment in enumerate(prepared.experiments):
                lanes[experiment.site.name if prepared.plan.parallel else ""].append(number)
            with self._conclusions, ThreadPoolExecutor(len(lanes)) as pool:
                work = [pool.submit(self._run_lane, lane, benches) for lane in lanes.values()]
                wait(work)
            self._finish()
            for future in (*work, *self._analyses):
                future.result()
        campaign = archive.read_campaign(self._id)
        for site in sites.values():
            _show_on_dashboard(campaign, site)
        return campaign

    def _claim(self, sites: Sequence[Site], held: ExitStack) -> None:
        held.enter_context(archive.locked(self._id, "This campaign is already running."))
        for other in filter(debts_of, archive.CAMPAIGNS.names()):
            if not archive.has_runner(other):
                fix = "Run `meshsleuth campaign recover`."
                raise UserError(f"The campaign {other} left something behind. {fix}")
        places = [s.settings.url or f"{s.stack.connector.host}/{s.settings.project}" for s in sites]
        if self._prepared.plan.parallel and len(set(places)) < len(places):
            raise UserError("With 'parallel', each stack needs a 'url' or 'project' of its own.")
        for place in set(places):
            busy = f"Another campaign is using {place}. Wait for it, or stop it."
            held.enter_context(archive.locked(place.replace("localhost", "127.0.0.1"), busy))

    def _begin(self) -> None:
        prepared = self._prepared
        self._journal = Journal(self._id, self._secrets, self._tell)
        self._campaign = Campaign(
            id=self._id,
            name=prepared.plan.name,
            plan=keep(prepared).id,
            started_at=datetime.now(UTC),
            experiments=[_blank_result(one) for one in prepared.experiments],
        )
        self._save()
        self._journal.step("begin", f"Campaign {self._id}")

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """A signal only asks: however often it comes, every undo runs to its end."""
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

        def ask_to_stop(*_: object) -> None:
            # The handler may interrupt code that holds the event's lock, and must not wait for it.
            (setter := threading.Thread(target=self._stop.set)).start()
            setter.join(0.1)

        before = [signal.signal(number, ask_to_stop) for number in numbers]
        try:
            yield
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)

    def _should_stop(self) -> bool:
        return self._stop.is_set() or archive.stop_file(self._id).exists()

    def _bench(self, site: Site, offset_s: float) -> Bench:
        health = Health(site.stack, site.settings.health)
        return Bench(
            self._journal, health, self._prepared.plan.recovery, offset_s, self._should_stop
        )

    def _survey(self, benches: dict[str, Bench]) -> None:
        """Put its covered points in the place of each experiment that asks for them."""
        planned, results = self._prepared.experiments, self._campaign.experiments
        for at, draft in reversed(list(enumerate(planned))):
            if draft.survey_prefix is None:
                continue
            trial = Trial(draft, Run(number=1), benches[draft.site.name])
            try:
                found = experiments_for_points(draft, trial.run_golden)
            except (StoppedError, NoGoldenRunError, UserError) as error:
                results[at].reason = str(error) or "It was stopped."
                continue
            self._tell(f"The workload covers {len(found):,} points.")
            planned[at : at + 1], results[at : at + 1] = found, map(_blank_result, found)
        self._save()

    def _run_lane(self, numbers: Sequence[int], benches: dict[str, Bench]) -> None:
        for number in numbers:
            experiment = self._prepared.experiments[number]
            if experiment.survey_prefix is not None:
                continue
            for count in range(1, experiment.runs + 1):
                if self._should_stop():
                    return
                run = Run(number=count)
                self._campaign.experiments[number].runs.append(run)
                goes_on = self._try(number, run, benches[experiment.site.name])
                self._save()
                if not goes_on:
                    break

    def _try(self, number: int, run: Run, bench: Bench) -> bool:
        """Return whether the experiment's next run is worth trying."""
        experiment = self._prepared.experiments[number]
        trial = Trial(experiment, run, bench)
        try:
            trial.carry_out()
        except StoppedError:
            run.reason = "It was stopped."
            return False
        except (NoGoldenRunError, UserError) as error:
            run.reason = str(error)
            return False
        except StillActiveError as error:
            run.reason = self._campaign.error = str(error)
            self._stop.set()
            return False
        if run.faulted:
            # Beside the next run's golden workload, since most of it is waiting.
            self._journal.step("collect", trial.subject)
            self._analyses.append(self._conclusions.submit(self._analyse, number, run, bench))
        return run.faulted is not None

    def _analyse(self, number: int, run: Run, bench: Bench) -> None:
        experiment = self._prepared.experiments[number]
        assert run.golden
        assert run.faulted
        conclusions.conclude(experiment, run, bench.clock_offset_s)
        self._save()
        self._tell(self._secrets.hide(f"{experiment.name}: {run.verdict}. {run.reason}"))
        collection = Collection(
            experiment.site.stack, run.golden.start, run.faulted.start, run.faulted.end
        )
        folder = archive.folder_of(self._id) / f"experiment-{number + 1}-run-{run.number}"
        run.collected += conclusions.collect(
            self._prepared.collectors, collection, folder, self._secrets
        )

    def _finish(self) -> None:
        campaign = self._campaign
        campaign.state = "stopped" if self._should_stop() else "finished"
        campaign.ended_at = datetime.now(UTC)
        if debts_of(self._id):
            left = campaign.error or "Something could not be undone."
            campaign.error = f"{left} Mend that, then run `meshsleuth campaign recover`."
        self._save()
        self._journal.write("end")

    def _save(self) -> None:
        with self._saving:
            self._campaign.sum_up()
            archive.CAMPAIGNS.put(self._id, self._campaign.hiding(self._secrets))


def _show_on_dashboard(campaign: Campaign, site: Site) -> None:
    """The result is safe in the archive, so a diagnoser that is gone or too old changes nothing."""
    if diagnoser := site.stack.diagnoser:
        with suppress(UserError, RuntimeError):
            diagnoser.post("/api/v1/campaigns", campaign.model_dump(mode="json"))


def _blank_result(experiment: PreparedExperiment) -> ExperimentResult:
    return ExperimentResult(
        name=experiment.name, stack=experiment.site.name, planned_runs=experiment.runs
    )
