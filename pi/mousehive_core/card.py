"""The mouse model card's vocabulary, grammar and observation layout: what a model with its bare config assumes."""

import numpy as np

from mousehive_core.grammar import FORBIDDEN, Grammar

FIRST_NUM, LOOP, END = 100, 110, 112
VOCABULARY, MAX_TOKENS, LAST_LOOP_INDEX = 113, 12, 7
DECODER_NUMS = range(104, 110)
READY, AFTER_LOOP, AFTER_NUM, ENDED = range(4)
TEMPERATURE, TOP_K = 0.3, 10

# Where each part of the observation starts.
WALLS, SMALL_CHEESE, JUNCTIONS, DEAD_ENDS, MOUSE, CATS, MOVING_CHEESE = 0, 121, 242, 363, 484, 486, 498
PADDING, SCALARS, STATE_DIM = 508, 549, 828
SCALE = 10.0


def _grammar(nums: range, must_end: bool) -> Grammar:
    transitions = np.full((4, VOCABULARY), FORBIDDEN, np.int8)
    transitions[[READY, AFTER_NUM], :4] = READY
    transitions[READY, LOOP] = AFTER_LOOP
    transitions[AFTER_LOOP, nums] = AFTER_NUM
    transitions[[READY, ENDED], END] = ENDED
    allowed_at = np.ones((MAX_TOKENS, VOCABULARY), bool)
    allowed_at[LAST_LOOP_INDEX + 1 :, LOOP] = False
    if must_end:
        allowed_at[-1, :END] = False
    return Grammar(transitions, allowed_at, END)


GAME_GRAMMAR = _grammar(range(FIRST_NUM, LOOP), must_end=False)
DECODER_GRAMMAR = _grammar(DECODER_NUMS, must_end=True)
