import psycopg
import pytest

from ledger import Ledger, Overdrawn


@pytest.fixture
def ledger():
    with psycopg.connect() as connection, connection.transaction(force_rollback=True):
        ledger = Ledger(connection)
        ledger.open("ada", 500)
        ledger.open("ben")
        yield ledger


def test_a_transfer_moves_money(ledger):
    ledger.transfer("ada", "ben", 200)
    assert ledger.balances() == {"ada": 300, "ben": 200}


@pytest.mark.parametrize("source, error", [("ada", Overdrawn), ("nobody", KeyError)])
def test_a_failed_transfer_moves_nothing(ledger, source, error):
    with pytest.raises(error):
        ledger.transfer(source, "ben", 501)
    assert ledger.balances() == {"ada": 500, "ben": 0}
