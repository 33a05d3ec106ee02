"""Answers a bank's customers. A router picks a specialist, whose reply is checked before it goes out.

flockctl run examples/triage.py --set text="My card was stolen"
flockctl run examples/triage.py --inputs examples/messages.csv
"""

import re

from pydantic import BaseModel, Field

from flock import Flock, FlockAgent, agent
from flock.evaluators import DeclarativeEvaluator
from flock.modules import AssertionCheckerModule
from flock.routers import FeedbackRetryRouter, LLMRouter

# What the router is told about each team.
TOPICS = {
    "cards": "Getting, activating or replacing a card, its PIN, or a card that is lost or not working.",
    "payments": "Purchases, charges, fees, refunds and cash withdrawals at an ATM.",
    "transfers": "Transfers, top-ups and deposits: sending money or adding it.",
    "currency": "Exchange rates and foreign currencies.",
    "account": "Opening or closing an account, identity checks, passcodes and personal details.",
}

# An imaginary bank's approved answers. A small model follows worked examples far better than a list of facts.
APPROVED = {
    "cards": {
        "How do I get or activate a card?": "Order or activate any physical or virtual card in the app, under Cards.",
        "When will my card arrive?": "A new card arrives within 5 working days. The day cannot be chosen.",
        "I lost my card.": "Please freeze it now in the app, under Cards, and order a new one there.",
        "My card does not work.": "Please check in the app, under Cards, that it is active and not frozen.",
        "I need my PIN.": "You can see, change or unblock your PIN in the app, under Cards.",
        "Where can I use my card?": "Your card works wherever Visa or Mastercard is accepted.",
    },
    "payments": {
        "Why is it still pending?": "A purchase or a withdrawal can stay pending for up to 7 days.",
        "Where is my refund?": "Refunds come from the seller, so ask them first. They take up to 10 days to appear.",
        "This charge is wrong or not mine.": "Tap it in the app and choose Dispute, and we will look into it.",
        "What is this fee?": "Tap the fee in the app to see what it was for.",
        "Why was it declined?": "Tap the declined payment in the app to see the reason.",
        "Which ATMs can I use?": "You can use any ATM with the Visa or Mastercard sign.",
    },
    "transfers": {
        "How long does a transfer take?": "A transfer takes up to 2 working days, or 5 from abroad.",
        "My transfer failed.": "Please check the recipient's details and your balance, then try again.",
        "Can I cancel a transfer?": "A transfer cannot be cancelled once it is sent, so please ask the recipient.",
        "How do I add money?": "Top up by card or by bank transfer, once or automatically, under Top up in the app.",
        "My top-up failed.": "The card's own bank has probably declined it. Please ask them, or try another card.",
        "Does receiving money cost anything?": "No, receiving money and topping up are free.",
    },
    "currency": {
        "Which currencies can I use?": "You can hold and exchange 30 currencies. The app lists them under Exchange.",
        "The rate I got was wrong.": "We use the market rate when a payment completes, so it can differ a little.",
        "What does exchanging cost?": "Exchanging is free on weekdays and costs 1% at weekends.",
        "How do I get the best rate abroad?": "Choose the local currency, or the shop or ATM applies its own rate.",
    },
    "account": {
        "Who can open an account?": "Anyone who is 18 or older and lives in Europe.",
        "Why and how do I verify myself?": "The law requires it. Please upload your ID in the app, under Profile.",
        "How do I change or close my account?": "You can do both in the app, under Profile.",
        "I forgot my passcode.": "You can reset it on the sign-in screen.",
        "I lost my phone.": "Please sign in on our website and log that phone out.",
    },
}


class Message(BaseModel):
    text: str


class Answer(BaseModel):
    reply: str = Field(description="one or two sentences to the customer", max_length=400)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def specialist(name: str) -> FlockAgent:
    approved = APPROVED[name]
    known = words(" ".join([*approved, *approved.values()]))

    def keeps_to_the_facts(result: dict, inputs: dict) -> tuple[bool, str]:
        said = words(result["reply"])
        new = said - known - words(inputs["text"])
        made_up = not said or any(word.isdigit() for word in new) or len(new) > len(said) / 4
        return not made_up, "Make nothing up. Repeat the earlier answer that fits best, word for word."

    return FlockAgent(
        name=name,
        description=f"{TOPICS[name]}\n\nYou answer a bank's customers. Say only what your earlier answers say.",
        input=Message,
        output=Answer,
        evaluator=DeclarativeEvaluator(examples=[({"text": q}, {"reply": a}) for q, a in approved.items()]),
        modules=[AssertionCheckerModule([keeps_to_the_facts])],
        router=FeedbackRetryRouter(max_retries=1, fallback_agent="colleague"),
    )


@agent
def colleague(message: Message) -> Answer:
    """Takes what the router is unsure of, and what a specialist could not answer from the facts."""
    return Answer(reply="Thank you. I have passed your message to a colleague, who will write to you soon.")


# An agent with no outputs makes no call of its own: it only routes.
desk = FlockAgent(
    name="desk",
    input=Message,
    router=LLMRouter(candidates=list(TOPICS), allow_finish=False, confidence_threshold=0.5, fallback_agent="colleague"),
)

flock = Flock("triage", agents=[desk, *map(specialist, TOPICS), colleague])

if __name__ == "__main__":
    result = flock.run("desk", {"text": "My card was stolen. What should I do?"})
    print(" → ".join(result.run.path))
    print(result.reply)
