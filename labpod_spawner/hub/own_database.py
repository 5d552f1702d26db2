"""Lends the state disk's spare room to the Hub's own database, which is usually a file on the same disk.

The Hub writes there to check a token, to stop a server and to delete a user, and each would fail on a full disk.
"""

from contextlib import ExitStack
from typing import Any

from sqlalchemy import event
from sqlalchemy.orm import Session

from ..store.spare_room import SpareRoom

_LOAN = "labpod_loan"


def lend_to_each_write(spare: SpareRoom) -> None:
    """Has room made before each of the Hub's transactions first writes, and taken back at its end."""

    def borrow(session: Session, *_: Any) -> None:
        if _LOAN not in session.info:
            session.info[_LOAN] = loan = ExitStack()
            loan.enter_context(spare.lent())

    def give_back(session: Session, transaction: Any) -> None:
        if transaction.parent is None and (loan := session.info.pop(_LOAN, None)):
            loan.close()

    event.listen(Session, "before_flush", borrow)
    event.listen(Session, "after_transaction_end", give_back)
