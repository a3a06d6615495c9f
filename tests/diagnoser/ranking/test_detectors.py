"""What `origin` makes of slow calls, time-outs, retries and wrong values."""

import re
from collections import Counter

import pytest

from meshsleuth.contracts.records import ABANDONED, CHECKED, OVERDUE
from meshsleuth.diagnoser.baselines.learner import Learner
from meshsleuth.diagnoser.baselines.slowdowns import slow_episode, slowdown
from meshsleuth.diagnoser.counts.histograms import OWN, Series, time_bucket
from meshsleuth.diagnoser.counts.tallies import Slice, Tally
from meshsleuth.diagnoser.ranking.evidence import Question
from tests.diagnoser.records import diagnosed, tree

BAD = {"phase": "exception", "status": 500}
WRONG = {"phase": "content"}


def ranked(trees, baseline=None, **question):
    return diagnosed(trees, Question(**question), baseline)


def culprits(ranking):
    return [(entry.rank, entry.service) for entry in ranking.ranking if entry.role == "culprit"]


def shop(**changes):
    """web calls orders and ads. Both call db, and orders calls quotes too."""

    def node(name, *children, link=None):
        return tree(name, *children, **changes.get(name, {}) | changes.get(link, {}))

    orders = node("orders", node("quotes"), node("db", link="orders_db"), link="web_orders")
    return node("web", orders, node("ads", node("db", link="ads_db")))


USUAL = [shop()] * 200


def test_a_slow_call_is_blamed_and_those_who_wait_for_it_are_not():
    slow = [shop(quotes={"own_ms": 215})] * 96 + [shop()] * 4

    ranking = ranked(slow, USUAL)

    (entry,) = ranking.ranking
    assert (ranking.status, entry.service, entry.symptom) == ("suspects", "quotes", "slow")
    assert entry.why == (
        "quotes GET / took 215 ms in 96% of 100 calls, not counting the time that it waited for "
        "other services. It usually takes 1 ms."
    )
    assert (len(entry.examples), entry.ochiai, entry.failed) == (3, 0, 0)
    assert (ranking.transactions.passed, ranking.transactions.failed) == (100, 0)


def test_slowness_moves_the_status_but_not_ochiai():
    ranking = ranked([shop(quotes={"own_ms": 200})] * 50, USUAL, method="ochiai")

    assert (ranking.status, {entry.score for entry in ranking.ranking}) == ("suspects", {0})
    assert "quotes" in ranking.summary


def test_calls_made_together_are_waited_for_once():
    def fan_out(own_ms):
        return tree("web", *[tree("db", own_ms=100)] * 3, together=True, own_ms=own_ms)

    assert culprits(ranked([fan_out(150)] * 50, [fan_out(1)] * 50)) == [(1, "web")]


@pytest.mark.parametrize(
    "changed",
    [
        pytest.param([shop(db={"own_ms": 15})] * 100, id="fifteen-times-nothing"),
        pytest.param([shop(db={"own_ms": 300})] * 3 + [shop()] * 97, id="a-hiccup"),
    ],
)
def test_a_small_or_brief_change_is_healthy(changed):
    ranking = ranked(changed, USUAL)

    assert (ranking.status, ranking.ranking) == ("healthy", [])


@pytest.mark.parametrize(
    ("links", "blamed"),
    [
        pytest.param(["orders_db", "ads_db"], "db", id="all-links-into-a-callee"),
        pytest.param(["orders_db", "quotes", "web_orders"], "orders", id="a-starved-caller"),
        pytest.param(["quotes"], "quotes", id="a-caller-whose-other-links-are-fast"),
    ],
)
def test_slow_links_are_charged_to_the_end_that_they_share(links, blamed):
    slow = [shop(**{link: {"gap_ms": 100} for link in links})] * 50

    assert [entry.service for entry in ranked(slow, USUAL, by="service").ranking] == [blamed]


def test_one_slow_link_alone_is_reported_as_a_pair():
    slow, usual = ([tree("web", tree("db", gap_ms=gap))] * 50 for gap in (100, 1))

    first, second = ranked(slow, usual).ranking

    assert (first.service, second.service) == ("db", "web")
    assert [member.service for member in first.group] == ["web"]


def test_each_of_two_faults_is_a_culprit_with_the_failures_that_it_explains():
    failing = shop(quotes=BAD, orders=BAD, web=BAD, ads={"own_ms": 90})
    ranking = ranked([failing] * 10 + [shop(ads={"own_ms": 90})] * 90, USUAL)

    assert {entry.service: entry.explains for entry in ranking.ranking} == {"quotes": 10, "ads": 0}


@pytest.mark.parametrize(
    ("late", "gives_up_ms"),
    [
        pytest.param({"phase": "no_response", "flags": ABANDONED}, 500, id="its-caller-gives-up"),
        pytest.param({"phase": "exception", "status": 504}, 500, id="a-gateway-time-out"),
        pytest.param({"phase": "content", "flags": OVERDUE}, None, id="a-latency-check"),
    ],
)
def test_a_time_out_starts_at_the_call_that_took_the_time(late, gives_up_ms):
    def waiting(own_ms, db_ms):
        below = tree("quotes", tree("cache"), tree("db", own_ms=db_ms))
        orders = tree("orders", below, own_ms=own_ms, gives_up_ms=gives_up_ms, **late)
        return tree("web", orders, **BAD)

    assert culprits(ranked([waiting(1, 900)])) == [(1, "db")]
    assert culprits(ranked([waiting(900, 5)])) == [(1, "orders")]


def test_a_pause_before_a_retry_is_not_the_callers_slowness():
    retried = tree("web", tree("db", **BAD), tree("db"), own_ms=500)
    calm = [tree("web", tree("db"))] * 50

    assert culprits(ranked([retried] * 50 + calm, calm)) == [(1, "db")]


def test_a_retry_that_passed_does_not_excuse_the_callers_own_failure():
    ranking = ranked([tree("web", tree("db", **BAD), tree("db"), **BAD)], failures="visible")

    assert culprits(ranking) == [(1, "web")]


def test_a_failure_that_is_always_absorbed_does_not_hide_its_callers_own():
    runs = [tree("web", tree("ads", **BAD))] * 30 + [tree("web", tree("ads", **BAD), **BAD)] * 10

    assert culprits(ranked(runs)) == [(1, "ads"), (2, "web")]
    assert culprits(ranked(runs, failures="visible")) == [(1, "web")]


def test_retries_that_sometimes_run_out_blame_only_the_callee():
    down, up = tree("db", **BAD), tree("db")
    runs = [tree("web", down, up)] * 30 + [tree("web", down, down, **BAD)] * 10

    assert culprits(ranked(runs)) == [(1, "db")]


def test_a_check_that_fails_only_with_one_callee_leads_to_that_callee():
    priced = tree("web", tree("orders", tree("config"), tree("quotes")), **WRONG)
    plain = tree("web", tree("orders", tree("config")))
    unchecked = tree("reports", tree("quotes"))

    ranking = ranked([priced] * 20 + [plain] * 20 + [unchecked] * 100)

    first, second = ranking.ranking
    assert (first.service, first.symptom, first.explains) == ("quotes", "wrong_value", 20)
    assert "called it in 20 of 20 sampled failures, and in 0 of 20 transactions" in first.why
    assert (second.service, second.role, len(first.examples)) == ("web", "bystander", 3)


def test_failures_at_two_checks_lead_to_the_callee_that_they_share():
    failing = [tree(name, tree("config"), tree("quotes"), **WRONG) for name in ("buy", "sell")]

    assert culprits(ranked(failing * 10 + [tree("login", tree("config"))] * 30)) == [(1, "quotes")]


def test_operations_that_always_run_together_are_a_group_unless_a_check_clears_one():
    def run(flags):
        return tree("web", tree("orders", tree("quotes", flags=flags)), **WRONG)

    ranking = ranked([run(0)] * 5)

    assert culprits(ranking) == [(1, "web"), (1, "orders"), (1, "quotes")]
    assert [member.service for member in ranking.ranking[0].group] == ["orders", "quotes"]
    assert culprits(ranked([run(CHECKED)] * 5)) == [(1, "web"), (1, "orders")]


@pytest.mark.parametrize("failure", [BAD, WRONG], ids=["crash", "check"])
@pytest.mark.parametrize("odd", [{"response_bytes": 4}, {"status": 404}], ids=["null", "refusal"])
def test_an_odd_answer_is_traced_to_the_first_service_that_gave_it(failure, odd):
    usual = {"response_bytes": 40}
    wrong = shop(quotes=usual | odd, orders=usual | odd, web=failure)

    ranking = ranked([wrong] * 5 + [shop(quotes=usual, orders=usual)] * 50)

    assert culprits(ranking) == [(1, "quotes")]


@pytest.mark.parametrize(
    "answer", [{"response_bytes": 40}, {"status": 409}], ids=["body", "refusal"]
)
def test_a_rejected_answer_that_was_only_passed_on_leads_to_its_maker(answer):
    def run(**verdict):
        return tree("web", tree("auth"), tree("orders", **answer), **answer, **verdict)

    others = [tree("web", tree("auth"), tree("orders", status=201))] * 20

    assert culprits(ranked([run(**WRONG)] * 3 + [run()] * 20 + others)) == [(1, "orders")]


@pytest.mark.parametrize(("says_bytes", "blamed"), [(18, "fraud"), (17, "web")])
def test_a_wrong_refusal_is_the_gatekeepers_if_it_gave_its_rarer_answer(says_bytes, blamed):
    def run(size, **result):
        return tree("web", tree("fraud", response_bytes=size, flags=CHECKED), **result)

    usual = ([run(17)] * 4 + [run(18, status=403)]) * 20

    assert culprits(ranked([run(says_bytes, status=403, **WRONG)] * 3 + usual)) == [(1, blamed)]


def test_a_crash_on_an_odd_request_from_outside_is_not_put_down_to_who_passed_it_on():
    def run(size, **failure):
        return tree("web", tree("db", request_bytes=size, **failure), request_bytes=size, **failure)

    for failure in (BAD, WRONG):
        assert culprits(ranked([run(9, **failure)] * 9 + [run(30)] * 50)) == [(1, "db")]


def test_an_early_return_ranks_when_asked_for_and_never_alarms():
    cut = [tree("web", tree("orders", tree("quotes")), tree("ads", tree("db")))] * 50

    assert ranked(cut, USUAL).ranking == []
    ranking = ranked(cut, USUAL, hints=True)
    assert (ranking.status, ranking.ranking[0].service) == ("healthy", "orders")


def test_failures_that_a_chosen_baseline_has_too_are_no_news():
    chronic = [shop(ads=BAD)] * 10 + [shop()] * 90

    assert ranked(chronic, chronic).status == "healthy"
    assert ranked(chronic, chronic[9:]).status == "suspects"
    assert culprits(ranked([*chronic, *[shop(quotes=BAD)] * 3], chronic)) == [(1, "quotes")]


@pytest.mark.parametrize(
    ("calls_a_second", "slow_of_ten"), [(1, 10), (50, 10), (50, 1)], ids=["rare", "busy", "partial"]
)
def test_an_incident_does_not_poison_the_baseline(calls_a_second, slow_of_ten):
    series, learner, baseline, number = Series(OWN, "db", "GET /"), Learner(), {}, 0
    incident = Counter()
    for second in range(3000):
        recent = Counter()
        for _ in range(calls_a_second):
            number += 1
            recent[time_bucket(200 if second >= 30 and number % 10 < slow_of_ten else 4)] += 1
        baseline |= learner.learn(baseline, {series: recent}, failures=False)
        incident += recent if second >= 2900 else Counter()

    assert slowdown(incident, baseline[series]).alarming


def test_an_ordinary_tail_is_learned():
    series, learner, baseline = Series(OWN, "db", "GET /"), Learner(), {}
    usual = Counter({time_bucket(4): 19, time_bucket(300): 1})
    baseline |= learner.learn(baseline, {series: Counter({time_bucket(4): 19})}, failures=False)
    for _ in range(500):
        baseline |= learner.learn(baseline, {series: usual}, failures=False)

    found = slowdown(Counter({value: 1000 * n for value, n in usual.items()}), baseline[series])
    assert not (found and found.alarming)


@pytest.mark.parametrize(("slow_seconds", "found"), [(2, False), (5, True)])
def test_a_short_episode_in_a_long_calm_is_found_and_a_stall_is_not(slow_seconds, found):
    series, calm = Series(OWN, "db", "GET /"), Counter({time_bucket(4): 100})
    seconds = [calm] * 200 + [Counter({time_bucket(200): 10})] * slow_seconds + [calm] * 100
    slices = [Slice(at, at + 1, Tally()) for at in range(len(seconds))]
    for part, times in zip(slices, seconds, strict=True):
        part.tally.add_histogram(series, times)

    episode = slow_episode(
        lambda tally: tally.histogram(series), sum(seconds, Counter()), slices, calm + calm
    )

    assert (episode and (episode[0].share, episode[1])) == ((1, (200, 205)) if found else None)


def test_a_hint_ranks_below_the_weakest_culprit():
    cut = tree("web", tree("orders", tree("quotes")), tree("ads", tree("db")))

    ranking = ranked([cut] * 300 + [shop(ads=BAD)], USUAL, hints=True)

    first, *hints = ranking.ranking
    assert (first.service, {entry.role for entry in hints}) == ("ads", {"hint"})
    assert all(entry.rank > 1 and entry.score < first.score for entry in hints)
    assert "ads" in ranking.summary


def failures_in_words(ranking):
    said = " ".join(entry.why for entry in ranking.ranking)
    return [tuple(map(int, pair)) for pair in re.findall(r"(\d+) of (\d+) failures", said)]


def test_failures_add_up_when_a_transaction_has_several():
    def asking(*operations):
        return tree("web", *(tree("db", operation=name, **BAD) for name in operations), **BAD)

    ranking = ranked([asking("a")] * 8 + [asking("a", "b")] * 4 + [asking("c")] * 2)

    assert failures_in_words(ranking) == [(12, 18), (4, 18), (2, 18)]
    assert "Some of the 14 failed transactions failed in several places." in ranking.ranking[0].why


def test_failures_add_up_when_one_hides_behind_another():
    runs = [tree("web", tree("ads", **BAD))] * 30 + [tree("web", tree("ads", **BAD), **BAD)] * 10

    counts = failures_in_words(ranked(runs))

    assert {total for _, total in counts} == {sum(count for count, _ in counts)}


@pytest.mark.parametrize(("failed", "passed", "share"), [(1, 3000, "0.03%"), (300, 1, "99.7%")])
def test_a_share_is_not_rounded_to_none_or_all(failed, passed, share):
    (entry,) = ranked([tree("web", **BAD)] * failed + [tree("web")] * passed).ranking

    assert f" transactions ({share})" in entry.why
