"""DSPy's Predict with the JSON adapter, its built-in engine, and the response cache off."""

from ..task import INSTRUCTIONS, KEY, MODEL, in_sequence


def connect(url):
    import dspy

    lm = dspy.LM(f"openai/{MODEL}", model_type="chat", api_base=url, api_key=KEY, cache=False)
    dspy.configure(lm=lm, adapter=dspy.JSONAdapter())


def chain(client, length):
    import dspy

    def agent():
        predict = dspy.Predict(dspy.Signature("ticket: str -> label: str, score: float, urgent: bool", INSTRUCTIONS))
        return lambda text: predict.acall(ticket=text)

    return in_sequence([agent() for _ in range(length)])
