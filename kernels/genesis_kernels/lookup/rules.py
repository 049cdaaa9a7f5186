"""How places in a request's text are ranked.

A place is the index of the token that would be copied next. Its match is how many tokens before it
equal the text's last ones. A request's anchor is the last place that it was known to copy from.
"""

MAX_MATCH = 32
# After an edit, copying goes on a little past the anchor. So a place there needs a shorter match.
NEAR_BONUS = 5
# How many tokens an edit may delete, and how many it may insert.
MAX_DELETED = 128
MAX_INSERTED = 256
# The score, which is the match plus any bonus, from which a place is worth copying from.
GOOD_SCORE = 8
# A good place that is not near moves the anchor only with this match. Idioms are shorter.
ANCHOR_MATCH = 16
