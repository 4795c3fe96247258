"""Features for a big sale. They give the line ranks and settings, and it knows nothing of them."""

from waitroom_mw.sale.accounts import OnePerAccount
from waitroom_mw.sale.invitations import Invitations
from waitroom_mw.sale.limits import AddressLimit, PassLimit
from waitroom_mw.sale.links import invitation_link
from waitroom_mw.sale.members import Members
from waitroom_mw.sale.opening import Opening
from waitroom_mw.sale.proof_of_work import ProofOfWork
from waitroom_mw.sale.stock import Stock

__all__ = [
    "AddressLimit",
    "Invitations",
    "Members",
    "OnePerAccount",
    "Opening",
    "PassLimit",
    "ProofOfWork",
    "Stock",
    "invitation_link",
]
