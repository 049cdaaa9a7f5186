"""The kinds of trial that time a server and check it."""

from genesis_lab.runs.servers.trial import TrialKind
from genesis_lab.workloads.results import PerplexityResult, ScoringResult, TimingResult

# One boot of an arm in a round.
TIMING = TrialKind("timing", TimingResult)
# A boot of a reference server, which checks the arms' answers.
SCORING = TrialKind("scoring", ScoringResult)
PERPLEXITY = TrialKind("perplexity", PerplexityResult)
