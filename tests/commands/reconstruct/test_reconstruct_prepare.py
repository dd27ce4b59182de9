"""Tiles share a call of `prepare` only where that cannot change their estimates."""

import threading

import pytest
import torch

from clips import convert_to_tensor, make_frames
from reconstruct_helpers import make_random_mask, reconstruct

FRAMES, MASKS = make_frames(3, 16, 16), make_random_mask(3, 16, 16)
PREPARE_CALLS = []


class ReturnsMask:
    def prepare(self, setup):
        PREPARE_CALLS.append(None)
        return setup.operator.mask.expand(setup.operator.shape).clone()

    def reconstruct(self, problem):
        return problem.prepared


class ModifiesResult(ReturnsMask):
    def reconstruct(self, problem):
        return 2 * problem.prepared.div_(2)


class ModifiesInstance(ReturnsMask):
    scale = 2

    def reconstruct(self, problem):
        self.scale /= 2
        return self.scale * problem.prepared


class ModifiesOperator(ReturnsMask):
    def prepare(self, setup):
        setup.operator.estimate = super().prepare(setup)

    def reconstruct(self, problem):
        return problem.operator.estimate


class SetsThreadCount(ReturnsMask):
    def prepare(self, setup):
        torch.set_num_threads(2)
        return super().prepare(setup)

    def reconstruct(self, problem):
        return problem.prepared * torch.get_num_threads() / 2


class CannotBePickled(ReturnsMask):
    def prepare(self, setup):
        self.lock = threading.Lock()
        return super().prepare(setup)


class OptsOut(ReturnsMask):
    reuses_prepare = False


@pytest.mark.parametrize(
    ("method", "masks", "expected_call_count"),
    [
        (ReturnsMask, MASKS[[0, 0, 0]], 1),
        (ReturnsMask, MASKS, 3),
        *(
            (method, MASKS[[0, 0, 0]], 3)
            for method in (
                ModifiesResult,
                ModifiesInstance,
                ModifiesOperator,
                SetsThreadCount,
                CannotBePickled,
                OptsOut,
            )
        ),
    ],
)
def test_every_tile_gets_the_result_for_its_own_mask(method, masks, expected_call_count):
    PREPARE_CALLS.clear()
    actual = reconstruct(FRAMES, mask=masks, method=method, piece="1x16x16", threads=1)
    assert torch.equal(actual[:, 0], torch.tensor(masks).float())
    assert len(PREPARE_CALLS) == expected_call_count


def test_reuses_prepare_shares_one_call_between_masks():
    class WarmsUp(ReturnsMask):
        reuses_prepare = True

        def reconstruct(self, problem):
            return problem.operator.pinv(problem.y)

    PREPARE_CALLS.clear()
    actual = reconstruct(FRAMES, mask=MASKS, method=WarmsUp, piece="1x16x16")
    torch.testing.assert_close(actual, convert_to_tensor(FRAMES) * torch.tensor(MASKS)[:, None])
    assert len(PREPARE_CALLS) == 1
