"""Opening a teacher for the length of a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from teacher_server.model.options import DEFAULT_TEACHER, TeacherRequest

if TYPE_CHECKING:
    from teacher_server.model.teacher import Teacher


@contextmanager
def open_teacher(request: TeacherRequest) -> Iterator[Teacher]:
    """A teacher that cannot be fetched is reported before torch is imported."""
    from teacher_server.model.checkpoint import Checkpoint

    checkpoint = Checkpoint(request.name or DEFAULT_TEACHER, request.revision)

    from teacher_server.model.teacher import Teacher

    teacher = Teacher(checkpoint, request.options)
    try:
        yield teacher
    finally:
        teacher.unload()
