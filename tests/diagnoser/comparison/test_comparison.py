import random

import pytest

from meshsleuth.contracts.run_files import RunFile, ServiceTrace
from meshsleuth.diagnoser.comparison.builds import compare
from tests.diagnoser.comparison.shop import (
    COUNT,
    FAILED,
    Shop,
    always,
    build_of,
    compared,
    places,
    refused,
    sometimes,
)
from tests.diagnoser.records import tree

STOCK, CART, QUERY = ("stock", "GET /count"), ("web", "GET /cart"), ("db", "SELECT stock")
PAY = ("web", "POST /pay")


def calling(*callees, **details):
    below = [tree(service, operation=operation, **details) for service, operation in callees]
    return always(below=below)


def with_fields(*fields):
    return always(fields=("$ object", *fields))


REGRESSIONS = {
    "fails": (Shop(query=sometimes(0.2, **FAILED)), QUERY, "failures", "(500)"),
    "404": (Shop(count=always(**refused(404))), STOCK, "failures", "answered 404"),
    "some-401": (Shop(count=sometimes(0.3, **refused(401))), STOCK, "failures", "answered 401"),
    "slow": (Shop(count=always(added_ms=20)), STOCK, "slow", "of its own"),
    "slow-machine-too": (Shop(slower=2, count=always(added_ms=40)), STOCK, "slow", "It takes"),
    "some-slow": (Shop(count=sometimes(0.3, added_ms=200)), STOCK, "slow", "calls took about"),
    "in-turn": (Shop(pay=always(together=False)), PAY, "slow", "one after another"),
    "slow-new-call": (
        Shop(count=always(below=[tree("db", operation=QUERY[1]), tree("tax", own_ms=90)])),
        *(STOCK, "slow", "waits for tax"),
    ),
    "n-plus-one": (
        Shop(count=calling(*[QUERY] * 8)),
        *(STOCK, "more_calls", "db SELECT stock 8 times a request, where v1 called it once"),
    ),
    "twice": (Shop(count=calling(QUERY, QUERY)), STOCK, "more_calls", "twice"),
    "new-loop": (Shop(count=calling(QUERY, *[("cache", "GET")] * 5)), STOCK, "more_calls", "never"),
    "loop-over-names": (
        Shop(count=calling(QUERY, *(("tax", f"GET /rates/{to}") for to in ("de", "fr", "it")))),
        *(STOCK, "more_calls", "GET /rates/{id} 3 times"),
    ),
    "some-loop": (
        Shop(count=sometimes(0.3, below=[tree("db", operation=QUERY[1])] * 9)),
        *(STOCK, "more_calls", "9 times or more in"),
    ),
    "lost": (Shop(count=with_fields(*COUNT[2:])), STOCK, "changed_response", "count is missing"),
    "type": (
        Shop(count=with_fields("$.count string", *COUNT[2:])),
        *(STOCK, "changed_response", "count is a string"),
    ),
    "null": (
        Shop(count=sometimes(0.4, fields=("$ object", "$.count null", *COUNT[2:]))),
        *(STOCK, "changed_response", "count is null"),
    ),
    "empty": (Shop(count=with_fields(*COUNT[1:3])), STOCK, "changed_response", "tags is empty"),
    "not-json": (Shop(count=always(fields=None)), STOCK, "changed_response", "JSON"),
    "204": (Shop(pay=always(status=204)), PAY, "changed_response", "204, where v1 answered 200"),
}


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize(("shop", "place", "kind", "text"), REGRESSIONS.values(), ids=REGRESSIONS)
def test_a_regression_is_found_only_where_it_starts(shop, place, kind, text, runs):
    result = compared(shop, runs=runs)

    assert (result.verdict, places(result)) == ("regressed", [(*place, kind)])
    assert text in result.changes[0].text


def with_empty_lists(label, empty, responses):
    shapes = [COUNT[:3]] * empty + [COUNT] * (responses - empty)
    return build_of(label, [tree("stock", operation=STOCK[1], fields=one) for one in shapes])


@pytest.mark.parametrize(
    ("empty", "responses", "verdict"),
    [(9, 22, "same"), (8, 200, "same"), (18, 22, "regressed"), (30, 200, "regressed")],
)
def test_the_empty_lists_of_a_few_new_users_are_no_regression(empty, responses, verdict):
    good = with_empty_lists("v1", 0, responses)

    assert compare(with_empty_lists("v2", empty, responses), [good]).verdict == verdict


def test_a_caller_that_trips_over_a_changed_response_points_to_it():
    result = compared(Shop(count=with_fields(*COUNT[2:]), cart=sometimes(0.5, **FAILED)))

    assert places(result) == [(*STOCK, "changed_response"), (*CART, "failures")]
    assert result.changes[1].text.endswith("The changed response of stock GET /count may be why.")


def test_a_loop_comes_before_the_time_that_it_costs():
    below = [tree("db", operation=QUERY[1])] * 8
    result = compared(Shop(count=always(below=below, added_ms=30)))

    assert places(result) == [(*STOCK, "more_calls"), (*STOCK, "slow")]


@pytest.mark.parametrize(
    "name", ["fails", "404", "some-401", "slow", "some-slow", "in-turn", "n-plus-one", "null"]
)
def test_the_mending_of_a_regression_is_none(name):
    assert compared(Shop(), REGRESSIONS[name][0]).verdict == "same"


@pytest.mark.parametrize(
    ("shop", "kind", "text"),
    [
        (Shop(count=calling(QUERY, ("cache", "GET"))), "new_call", "cache GET"),
        (Shop(count=calling(("db", "SELECT stock_view"))), "new_call", "stock_view"),
        (Shop(count=with_fields(*COUNT[1:], "$.note string")), "changed_response", "note is new"),
    ],
)
def test_something_new_is_reported_and_is_no_regression(shop, kind, text):
    result = compared(shop)

    assert (result.verdict, places(result, regression=False)) == ("same", [(*STOCK, kind)])
    assert text in result.changes[0].text


NOISY = {
    "flaky": {"query": sometimes(0.05, **FAILED), "pay": sometimes(0.15, **refused(402))},
    "cache-misses": {"count": sometimes(0.5, added_ms=60), "cart": sometimes(0.1, added_ms=300)},
    "optional-fields": {"count": sometimes(0.15, fields=("$ object", "$.count null"))},
    "lists": {"count": lambda rng: calling(*[QUERY] * rng.randint(0, 9))(rng)},
}


@pytest.mark.parametrize("changes", NOISY.values(), ids=NOISY)
def test_equal_builds_that_vary_are_the_same(changes):
    verdicts = [compared(Shop(**changes), Shop(**changes), seed=n).verdict for n in range(20)]
    assert verdicts.count("same") >= 19


@pytest.mark.parametrize(
    "shop",
    [
        pytest.param(Shop(slower=2.5), id="slower-machine"),
        pytest.param(Shop(every=sometimes(0.08, added_ms=120)), id="stalls-everywhere"),
        pytest.param(Shop(mix=(1, 1, 8, 1)), id="more-of-the-slow-query"),
    ],
)
def test_other_circumstances_are_no_regression(shop):
    assert [compared(shop, seed=n).verdict for n in range(5)] == ["same"] * 5


def one_page(label, *, machine_ms=None, per_s=2, times_ms=(40,) * 30):
    build = build_of(label, [tree("web", own_ms=ms) for ms in times_ms], per_s=per_s)
    build.runs[0].traffic.machine_ms = machine_ms
    return build


@pytest.mark.parametrize(("machine_ms", "verdict"), [(20, "same"), (10, "regressed")])
def test_with_one_operation_the_timed_computation_tells_machine_from_build(machine_ms, verdict):
    candidate = one_page("v2", machine_ms=machine_ms, times_ms=[80] * 30)
    assert compare(candidate, [one_page("v1", machine_ms=10)]).verdict == verdict


@pytest.mark.parametrize(("machine_ms", "verdict"), [(30, "same"), (10, "regressed")])
def test_a_tenfold_slowdown_of_everything_is_excused_only_by_a_busier_machine(machine_ms, verdict):
    candidate, good = Shop(slower=10).build("v2"), Shop().build("v1")
    candidate.runs[0].traffic.machine_ms, good.runs[0].traffic.machine_ms = machine_ms, 10

    assert compare(candidate, [good]).verdict == verdict


@pytest.mark.parametrize(("slow_ms", "verdict"), [(400, "regressed"), (60, "same")])
def test_brief_stalls_in_the_good_build_excuse_only_brief_ones(slow_ms, verdict):
    candidate = one_page("v2", times_ms=[2, 2, 2, 2, slow_ms] * 12)
    assert compare(candidate, [one_page("v1", times_ms=[2, 2, 2, 2, 40] * 12)]).verdict == verdict


def test_a_good_build_from_a_slow_machine_gets_a_warning():
    result = compare(one_page("v2", machine_ms=10), [one_page("v1", machine_ms=20)])
    assert "2.0 times as slow in the runs of v1" in result.warnings[0]


@pytest.mark.parametrize(("apart_ms", "verdict"), [(0.1, "no_data"), (100, "regressed")])
def test_calls_that_one_pause_held_up_are_one_measurement(apart_ms, verdict):
    candidate = one_page("v2", times_ms=[70] * 30)
    for number, call in enumerate(candidate.runs[0].traffic.operations[0].sample[1:]):
        call.end_ms = 20_000 + number * apart_ms

    assert compare(candidate, [one_page("v1")]).verdict == verdict


def test_calls_that_shared_a_cold_start_are_left_out():
    cold = one_page("v2", per_s=30, times_ms=[900 + 30 * n for n in range(15)] + [1] * 14)
    assert compare(cold, [one_page("v1", times_ms=[1] * 30)]).verdict == "same"


def test_calls_that_are_so_slow_that_all_overlap_are_no_cold_start():
    slow = one_page("v2", per_s=30, times_ms=[2000] * 30)
    assert compare(slow, [one_page("v1")]).verdict == "regressed"


def test_one_burst_cannot_be_told_from_a_cold_start():
    burst = one_page("v2", per_s=10_000, times_ms=[2000] * 30)
    assert compare(burst, [one_page("v1")]).verdict == "no_data"


@pytest.mark.parametrize(("per_s", "slow"), [(10, ["db"]), (7, ["db", "web"])])
def test_a_caller_whose_requests_queue_behind_a_slow_callee_is_not_slow_itself(per_s, slow):
    def queries(label, own_ms, query_ms):
        trees = [tree("web", tree("db", own_ms=query_ms), own_ms=own_ms)] * 50
        return build_of(label, trees, per_s=per_s)

    # At ten a second, each query begins just as the one before it ends, as with one worker.
    result = compare(queries("v2", 200, 99), [queries("v1", 1, 1)])

    assert [change.service for change in result.changes] == slow


def test_a_slow_caller_is_not_excused_where_some_call_ends_at_every_moment():
    def busy(label, own_ms, query_ms):
        trees = [tree("web", tree("db", own_ms=query_ms), own_ms=own_ms)] * 200
        return build_of(label, trees, per_s=250)

    result = compare(busy("v2", 100, 99), [busy("v1", 1, 1)])

    assert [change.service for change in result.changes] == ["db", "web"]


def test_one_slow_run_of_two_is_noise():
    candidate = one_page("v2", times_ms=[90] * 40)
    candidate.runs += one_page("v2").runs
    assert compare(candidate, [one_page("v1")]).verdict == "same"


@pytest.mark.parametrize("name", ["slow", "404", "lost", "n-plus-one"])
def test_what_one_good_build_does_is_good(name):
    shop = REGRESSIONS[name][0]
    older = Shop().build("v0", runs=3)

    assert compare(shop.build("v2"), [older, shop.build("v1")]).verdict == "same"
    assert compare(shop.build("v2"), [older, Shop().build("v1")]).verdict == "regressed"


def test_a_caller_that_stops_coping_with_a_usual_failure_is_blamed_itself():
    flaky = sometimes(0.5, **FAILED)
    good = Shop(query=flaky, count=always(phase=None, status=200, error_code=None))
    assert places(compared(Shop(query=flaky), good)) == [(*STOCK, "failures")]


def test_failures_that_are_spread_thin_add_up_over_a_service():
    def pages(label, failing):
        trees = [
            tree("web", operation=f"GET /{'abcde'[n % 5]}", **(FAILED if n < failing else {}))
            for n in range(100)
        ]
        return build_of(label, trees)

    assert compare(pages("v2", 10), [pages("v1", 0)]).verdict == "regressed"
    rare = compare(pages("v2", 1), [pages("v1", 0)])
    assert rare.verdict == "same"
    assert "failed 1 of 20 calls" in rare.warnings[0]


def test_a_crash_that_became_a_refusal_is_no_regression():
    crashing, refusing = (Shop(pay=sometimes(0.4, **how)) for how in (FAILED, refused(400)))
    assert compared(refusing, crashing).verdict == "same"
    assert compared(crashing, refusing).verdict == "regressed"


def test_an_old_loop_over_longer_lists_is_no_regression():
    def listing(items):
        return Shop(
            count=lambda rng: calling(*[QUERY] * items)(rng) | {"response_bytes": 50 * items}
        )

    result = compared(listing(9), listing(3))
    assert (result.verdict, places(result, regression=False)) == ("same", [(*STOCK, "more_calls")])


@pytest.mark.parametrize(("added_ms", "found"), [(0, []), (50, [("stock", "GET /u/{id}", "slow")])])
def test_names_that_one_run_had_not_learned_are_matched(added_ms, found):
    def unlearned(rng):
        return {"operation": f"GET /u/{rng.choice(['ann', 'bob', 'cy'])}", "added_ms": added_ms}

    result = compared(Shop(count=unlearned), Shop(count=always(operation="GET /u/{id}")))
    assert (places(result), places(result, regression=False)) == (found, [])


def test_a_removed_page_is_named_though_its_sidecar_never_saw_it_answer():
    gone = Shop(count=always(operation="{not-found}", **refused(404)))
    assert places(compared(gone)) == [(*STOCK, "failures")]


@pytest.mark.parametrize(
    ("candidate", "why"),
    [
        (Shop().build("v2", requests=12), "hold 12 requests"),
        (build_of("v2", []), "hold 0 requests"),
        (build_of("v2", [tree("blog")] * 100), "Only 0 of its 100"),
        (RunFile(version=1, build="v2", runs=[]), "hold no traffic"),
    ],
)
def test_too_little_to_compare_is_never_the_same(candidate, why):
    good = Shop().build("v1")
    result = compare(candidate, [good])

    assert (result.verdict, compare(good, [candidate]).verdict) == ("no_data", "no_data")
    assert why in result.summary


@pytest.mark.parametrize("runs", [[], [[]], [[tree("web")]]], ids=["no-run", "empty", "one-call"])
def test_failures_are_no_regression_beside_a_build_that_shows_too_little(runs):
    flaky = Shop(query=sometimes(0.3, **FAILED)).build("v2")
    assert compare(flaky, [build_of("v1", *runs)]).verdict == "no_data"


def test_a_build_that_is_compared_with_itself_gets_a_warning():
    build = Shop().build("v1")
    assert "also among the good ones" in compare(build, [build]).warnings[0]


def test_two_builds_that_serve_nothing_are_not_the_same():
    dead = [build_of(label, [tree("web", **FAILED)] * 50) for label in ("v2", "v1")]
    assert compare(dead[0], dead[1:]).verdict == "no_data"


def test_what_was_not_compared_is_named():
    result = compared(Shop(mix=(1, 1, 1, 0)))
    assert "Called only in v1: bank POST /, mail POST /, web POST /pay." in result.not_compared
    assert result.not_compared[-1].startswith("Aging: each build needs 2 runs")


def with_memory(build, leak, *, traffic=True):
    rng = random.Random(build.build)
    for run in build.runs:
        requests = [200 * second for second in range(30)]
        rss_bytes = [5e7 + leak * served + rng.gauss(0, 2e4) for served in requests]
        run.services["web"] = ServiceTrace(requests=requests, rss_bytes=rss_bytes)
        run.traffic = run.traffic if traffic else None
    return build


@pytest.mark.parametrize(
    ("leak", "traffic", "verdict"),
    [(900, True, "regressed"), (900, False, "regressed"), (0, True, "same"), (0, False, "no_data")],
)
def test_aging_is_judged_with_one_good_build_and_in_runs_without_traffic(leak, traffic, verdict):
    good = with_memory(Shop().build("v1", runs=3), 0, traffic=traffic)
    result = compare(with_memory(Shop().build("v2", runs=3), leak), [good])

    assert result.verdict == verdict
    assert places(result) == ([("web", None, "aging")] if leak else [])
    assert traffic or "in 3 of 3 runs of v1" in result.not_compared[0]
