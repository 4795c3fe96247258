"""A room, the operations on it, and what it measures."""

from waitroom_mw.room.options import RoomOptions
from waitroom_mw.room.room import Room
from waitroom_mw.room.status import Status, VisitStatus

__all__ = ["Room", "RoomOptions", "Status", "VisitStatus"]
