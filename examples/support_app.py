"""A support chat inside a FastAPI app. Customers see only their own runs, and only staff approve a large refund.

uvicorn examples.support_app:app
curl "localhost:8000/chat/runs?session=1" -H "Authorization: Bearer ada-key" --json '{"message": "Refund 250 euros"}'
"""

import os
import re
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from flock import Flock, FlockContext, FlockError, Guard, tool
from flock.agents import TextAgent
from flock.serve import FlockApp

CUSTOMERS, STAFF = {"ada-key": "ada", "bo-key": "bo"}, {"staff-key": "kim"}  # Put your own sign-in here.
Key = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
refunded: list[tuple[str | None, int]] = []


@tool(approval=lambda euros: euros > 100)
def refund(euros: int, context: FlockContext) -> str:
    """Pay the customer back."""
    refunded.append((context.owner, euros))
    return f"{euros} euros are on their way."


def no_card_numbers(values: dict) -> str | None:
    return "Never send a card number in a chat." if re.search(r"(\d[ -]?){13,}", str(values)) else None


desk = TextAgent(
    "desk",
    description="Help with orders and refunds.",
    instructions=lambda context: f"The customer is {context.owner}.",
    tools=[refund],
)
guard = Guard(input=no_card_numbers, output=no_card_numbers)
flock = Flock("support", agents=[desk], guards=[guard], journal=os.environ.get("FLOCK_JOURNAL", "support.db"))


def customer(key: Key) -> str:
    if key.credentials not in CUSTOMERS:
        raise HTTPException(403)
    return CUSTOMERS[key.credentials]


chat = FlockApp(flock, owner=customer, answers=False, anonymous=True)
app = FastAPI(lifespan=chat.lifespan)
app.mount("/chat", chat)


def staff(key: Key) -> str:
    if key.credentials not in STAFF:
        raise HTTPException(403)
    return STAFF[key.credentials]


@app.get("/staff", dependencies=[Depends(staff)])
def inbox() -> list[dict]:
    return [{"run": asked.run_id, "id": asked.id, "question": asked.question} for asked in flock.questions()]


@app.post("/staff/{run_id}")
async def decide(run_id: str, question: str, approved: bool, name: Annotated[str, Depends(staff)]) -> str:
    """It names the question, so a second click cannot approve the next one."""
    try:
        return (await flock.resume_async(run_id, {question: approved}, by=name)).run.status
    except FlockError as error:
        raise HTTPException(409, str(error)) from None
