"""Accounts in PostgreSQL, whose balances never go below zero."""

import psycopg


class Overdrawn(Exception):
    """The account holds less than the amount."""


class Ledger:
    def __init__(self, connection: psycopg.Connection):
        self.connection = connection
        connection.execute(
            "CREATE TABLE IF NOT EXISTS account"
            " (name text PRIMARY KEY, cents bigint NOT NULL CHECK (cents >= 0))"
        )

    def open(self, name: str, cents: int = 0) -> None:
        self.connection.execute("INSERT INTO account VALUES (%s, %s)", (name, cents))

    def balances(self) -> dict[str, int]:
        return dict(self.connection.execute("SELECT name, cents FROM account"))

    def transfer(self, source: str, target: str, cents: int) -> None:
        """Moves the whole amount, or nothing."""
        try:
            with self.connection.transaction():
                self._add(target, cents)
                self._add(source, -cents)
        except psycopg.errors.CheckViolation as error:
            raise Overdrawn(source) from error

    def _add(self, name: str, cents: int) -> None:
        update = "UPDATE account SET cents = cents + %s WHERE name = %s"
        if self.connection.execute(update, (cents, name)).rowcount == 0:
            raise KeyError(name)
