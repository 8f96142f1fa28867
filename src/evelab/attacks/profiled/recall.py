"""Whether a fitted model knows a key that it was only given.

Under one key, a model can learn a leak of the text, and give the secret that goes with each text. A network can also
learn its profiling traces by heart. Either would tell the key to whoever gets the model and the traces.
"""

from evelab.attacks.profiled.attacks import PREDICTED_TRACES
from evelab.attacks.profiled.fitting import FittedModel, framed_part
from evelab.attacks.scoring.score import Background, ScoreOptions, score_predictions
from evelab.preparation.capture import Capture
from evelab.preparation.splitting import Split


def only_recalls(
    fitted: FittedModel, byte: int, capture: Capture, parts: Split, background: Background, options: ScoreOptions
) -> bool:
    """Whether it has learned something, and neither the search nor held-out traces show that to be a leak."""
    model = fitted.model
    if not background.lets_recall or model.tells_key or model.parameters == 0:
        return False
    index, part = (0, parts.tested) if parts.tested else (-1, parts.attack)
    held_out = framed_part(capture, fitted.framing, index, part).take(slice(PREDICTED_TRACES))
    hypotheses = held_out.hypotheses(fitted.target, byte)
    log_proba = model.log_proba(held_out.traces, None if capture.attack_framings else hypotheses.public)
    return not score_predictions(log_proba, hypotheses, options, background).leaks
