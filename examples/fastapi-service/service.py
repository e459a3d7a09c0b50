"""A ticket service that knows nothing of Tidegate. Its tools in tidegate.yaml were imported."""

from typing import Literal

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field

app = FastAPI(title="Tickets", generate_unique_id_function=lambda route: route.name)


class Contact(BaseModel):
    name: str
    email: str | None = None


class Ticket(BaseModel):
    subject: str = Field(min_length=1, max_length=200)
    priority: Literal["low", "high"] = "low"
    contact: Contact | None = None


tickets: dict[int, Ticket] = {}


@app.post("/tickets", status_code=201)
async def open_ticket(ticket: Ticket, notify: bool = False) -> dict[str, int | bool]:
    if any(ticket.subject == other.subject for other in tickets.values()):
        raise HTTPException(422, "A ticket with this subject is open already.")
    tickets[number := len(tickets) + 1] = ticket
    return {"number": number, "notified": notify}


@app.get("/tickets/{number}")
async def get_ticket(number: int) -> Ticket:
    if number not in tickets:
        raise HTTPException(404, "There is no such ticket.")
    return tickets[number]
