"""A support chat for several shops. Customers chat at /, and each shop's staff approve large refunds at /staff.html.

uvicorn examples.support_app:app

Sign in with one of the keys below, as in http://localhost:8000/#ada-key and http://localhost:8000/staff.html#kim-key.
"""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles

from flock import Flock, FlockContext, Guard, tool
from flock.agents import TextAgent
from flock.serve import FlockApp

# Put your own sign-in here. Each key stands for a shop and a person.
CUSTOMERS = {"ada-key": ("acme", "ada"), "bo-key": ("zenith", "bo")}
STAFF = {"kim-key": ("acme", "kim"), "lee-key": ("zenith", "lee")}
refunded = []


@tool(approval=lambda euros: euros > 100, background=True, expires=timedelta(days=2))
def refund(euros: int, context: FlockContext) -> str:
    """Pay the customer back."""
    refunded.append((context.owner, euros))
    return f"{euros} euros are on their way."


def no_card_numbers(values: dict) -> bool:
    return not re.search(r"(\d[ -]?){13,}", str(values))


def introduction(context: FlockContext) -> str:
    shop, customer = context.owner
    return f"You work for {shop}. The customer is {customer}."


desk = TextAgent("desk", description="Help with orders and refunds.", instructions=introduction, tools=[refund])
guard = Guard(input=no_card_numbers, output=no_card_numbers, stream=True, reply="Card numbers do not belong in a chat.")
flock = Flock("support", agents=[desk], guards=[guard], journal=os.environ.get("FLOCK_JOURNAL", "support.db"))


def signed_in(people: dict):
    def person(key: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> tuple[str, str]:
        if key.credentials not in people:
            raise HTTPException(403)
        return people[key.credentials]

    return person


Colleague = Annotated[tuple, Depends(signed_in(STAFF))]


def shop_of(colleague: Colleague) -> str:
    return colleague[0]


def name_of(colleague: Colleague) -> str:
    return colleague[1]


chat = FlockApp(flock, owner=signed_in(CUSTOMERS), anonymous=True)
app = FastAPI(lifespan=chat.lifespan)
app.mount("/chat", chat)
app.mount("/office", FlockApp(flock, staff=name_of, owner=shop_of, anonymous=True))
app.mount("/", StaticFiles(directory=Path(__file__).with_name("support_pages"), html=True))
