"""Triage with hand-offs, behind a guard that a model judges."""

from flock import Flock, Guard, GuardError
from flock.agents import TextAgent

maths = TextAgent("maths", description="Explains mathematics, step by step.")
history = TextAgent("history", description="Explains events and their context.")
triage = TextAgent("triage", description="Pass the question to the right tutor.", handoffs=[maths, history])
flock = Flock(agents=[triage], guards=[Guard(input="It is a question about homework.")])

if __name__ == "__main__":
    try:
        print(flock.run(input={"message": "Who was the first emperor of Rome?"}).reply)
    except GuardError as refusal:
        print(refusal.reason)
