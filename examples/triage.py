"""Answers a bank's customers. A router picks a specialist, whose reply is checked before it goes out.

flockctl run examples/triage.py --set text="My card was stolen"
flockctl run examples/triage.py --inputs examples/messages.csv
"""

import re
from typing import Literal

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

# An imaginary bank's handbook: for each issue, a typical message and the approved answer.
HANDBOOK = {
    "cards": {
        "order or activate": ("How do I get a card?", "You can order and activate any card in the app, under Cards."),
        "delivery": ("When will my card arrive?", "A new card arrives within 5 working days."),
        "lost or stolen": ("I lost my card.", "Please freeze your card now in the app, and order a new one there."),
        "not working": ("My card does not work.", "Please check in the app that your card is active and not frozen."),
        "pin": ("I need my PIN.", "You can see, change or unblock your PIN in the app, under Cards."),
        "where to use": ("Where can I use my card?", "Your card works wherever Visa or Mastercard is accepted."),
    },
    "payments": {
        "pending": ("Why is it still pending?", "A purchase or a withdrawal can stay pending for up to 7 days."),
        "refund": ("Where is my refund?", "Refunds come from the seller, and take up to 10 days to appear."),
        "wrong charge": (
            "This charge is not mine.",
            "Please tap it in the app and choose Dispute. We will look into it.",
        ),
        "fee": ("What is this fee?", "Please tap the fee in the app to see what it was for."),
        "declined": ("Why was it declined?", "Please tap the declined payment in the app to see the reason."),
        "find an atm": ("Which ATMs can I use?", "You can use any ATM with the Visa or Mastercard sign."),
    },
    "transfers": {
        "not arrived yet": (
            "The money has not arrived. How long does it take?",
            "A transfer takes up to 2 working days, or 5 from abroad.",
        ),
        "failed transfer": (
            "My transfer failed.",
            "Please check the recipient's details and your balance, then retry.",
        ),
        "cancel": ("Can I cancel a transfer?", "A sent transfer cannot be cancelled, so please ask the recipient."),
        "top-up options": (
            "How do I top up?",
            "You can top up by card or transfer, once or automatically, in the app.",
        ),
        "failed top-up": ("My top-up failed.", "Your other bank has probably declined it. Please try another card."),
        "cost": ("Is there a charge to receive money?", "Transfers and top-ups are free."),
    },
    "currency": {
        "supported": ("Which currencies can I use?", "You can hold 30 currencies. The app lists them under Exchange."),
        "how to exchange": ("How do I exchange money?", "Open Exchange in the app, and choose the two currencies."),
        "rate": ("The rate I got was wrong.", "We use the market rate at the moment that a payment completes."),
        "fee": ("What does exchanging cost?", "Exchanging is free on weekdays and costs 1% at weekends."),
    },
    "account": {
        "open": ("Who can open an account?", "Anyone who is 18 or older and lives in Europe can open an account."),
        "verification": (
            "Why verify my identity?",
            "The law requires it. Please upload your ID in the app, under Profile.",
        ),
        "change details": ("I have moved.", "You can change your details in the app, under Profile."),
        "close": ("I want to leave.", "You can close your account in the app, under Profile."),
        "passcode": ("I forgot my passcode.", "You can reset your passcode on the sign-in screen."),
        "lost phone": ("I lost my phone.", "Please sign in on our website and log that phone out."),
    },
}


class Message(BaseModel):
    text: str


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def specialist(name: str) -> FlockAgent:
    handbook = HANDBOOK[name]

    class Answer(BaseModel):
        issue: Literal[*handbook]
        reply: str = Field(description="one or two sentences to the customer", max_length=300)

    def keeps_to_the_handbook(result: dict, inputs: dict) -> tuple[bool, str]:
        _, approved = handbook[result["issue"]]
        said, wanted = words(result["reply"]), words(approved)
        added = said - wanted - words(inputs["text"])
        kept = len(said & wanted) >= len(wanted) / 2 > len(added) and not any(map(str.isdigit, added))
        return kept, f"The reply must be: {approved}"

    # A small model follows worked examples far better than a list of facts.
    examples = [({"text": text}, {"issue": issue, "reply": reply}) for issue, (text, reply) in handbook.items()]
    return FlockAgent(
        name=name,
        description=f"{TOPICS[name]}\n\nName the customer's issue, and give the bank's answer to that issue.",
        input=Message,
        output=Answer,
        evaluator=DeclarativeEvaluator(examples=examples),
        modules=[AssertionCheckerModule([keeps_to_the_handbook])],
        router=FeedbackRetryRouter(max_retries=1, fallback_agent="colleague"),
    )


@agent(output="reply")
def colleague(text: str) -> str:
    """Takes what the router is unsure of, and what a specialist could not answer from the handbook."""
    return "Thank you. I have passed your message to a colleague, who will write to you soon."


# An agent with no outputs makes no call of its own: it only routes. The threshold is high because a
# customer would rather wait for a colleague than get another team's answer.
desk = FlockAgent(
    name="desk",
    input=Message,
    router=LLMRouter(candidates=list(TOPICS), allow_finish=False, confidence_threshold=0.7, fallback_agent="colleague"),
)

flock = Flock("triage", agents=[desk, *map(specialist, TOPICS), colleague])

if __name__ == "__main__":
    result = flock.run("desk", {"text": "My card was stolen. What should I do?"})
    print(" → ".join(result.run.path))
    print(result.reply)
