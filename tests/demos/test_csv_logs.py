import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.demonstrations.readers.csv_log import read_csv_log
from agent.emulator.games import ACTION_NAMES
from auxreward.errors import AuxRewardError

rows = st.lists(st.tuples(st.integers(0, 17), st.integers(-30_000, 30_000)), min_size=1, max_size=20)
spellings = st.sampled_from([str, "{}.0".format, ACTION_NAMES.__getitem__, lambda id: ACTION_NAMES[id].lower()])


def read(text, **options):
    return read_csv_log("log.csv", text.encode(), "breakout", **options)


@given(
    rows,
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.permutations(["action", "reward", "note"]),
    st.sampled_from([str, str.upper, " {} ".format]),
    spellings,
    st.sampled_from([[], [["Actions"], []], [["Café run, with action", "", ""]]]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_a_log_reads_the_same_however_it_was_saved(
    rows, separator, encoding, newline, columns, case, spell, title, quoting, blank_rows
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting)
    writer.writerows([*title, map(case, columns)])
    for action, reward in rows:
        # Python's writer quotes only the line break that it ends rows with.
        cells = {"action": spell(action), "reward": reward, "note": f"a,b;c{newline}d"}
        writer.writerows([[cells[column] for column in columns], *([[], ["", "", ""]] if blank_rows else [])])
    log = read_csv_log("log.csv", text.getvalue().encode(encoding), "breakout")
    assert list(zip(log.actions, log.rewards, strict=True)) == rows


@given(st.one_of(st.binary(max_size=200), st.text('action,;"rewd\n\r\t019.-\0', max_size=200).map(str.encode)))
def test_any_bytes_give_a_log_or_a_clear_error(content):
    for start in (b"", b"action,reward\n"):
        try:
            log = read_csv_log("log.csv", start + content, "breakout")
        except AuxRewardError as error:
            assert "log.csv" in str(error) and "\n" not in str(error)
        else:
            assert 0 < len(log.actions) == len(log.rewards) and log.actions.max() < 18


def test_numbers_and_names_as_spreadsheets_and_ale_spell_them():
    log = read("Action ID;Reward (points)\nPLAYER_A_RIGHTFIRE;1,000\n3,0;2,0\nup left;−5\n0;\n")
    assert log.actions.tolist() == [11, 3, 7, 0]
    np.testing.assert_array_equal(log.rewards, [1000, 2, -5, np.nan])


def test_minimal_ids_change_numbers_but_not_names():
    assert read("action\n2\nRIGHT\n3\nDOWN\n", minimal_ids=True).actions.tolist() == [3, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action,reward\n0,0\n\n18,0\n", "line 4: '18' is not an action"),
        ("action,reward\n0.5,0\n", "line 2: '0.5' is not an action"),
        ("action,reward\n-1,0\n", "line 2: '-1' is not an action"),
        ("action,reward\n,1\n", "line 2: '' is not an action"),
        ("action,reward\n0,lots\n", "line 2: 'lots' is not a reward"),
        ("action,Action\n0,1\n", "two columns are named action"),
        ("action,reward\n", "no actions"),
        ("0,0\n1,0\n", "needs a header row"),
    ],
)
def test_a_bad_log_names_its_fault(text, message):
    with pytest.raises(AuxRewardError, match=message):
        read(text)


def test_a_log_past_the_frame_limit_is_refused():
    with pytest.raises(AuxRewardError, match="more than 1,000,000 frames"):
        read("action\n" + "0\n" * 1_000_001)
