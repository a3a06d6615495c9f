"""A trader, as an ordinary locustfile that knows nothing of meshsleuth."""

import random
import secrets
from collections import Counter

from locust import FastHttpUser, between, task


class Trader(FastHttpUser):
    wait_time = between(0.1, 0.3)

    def on_start(self) -> None:
        self.credentials = {"name": f"trader-{secrets.token_hex(4)}", "password": "demo"}
        self.session: dict[str, str] = {}
        self.held: Counter[int] = Counter()
        self.client.post("/register", json=self.credentials)
        self.log_in()

    def log_in(self) -> None:
        response = self.client.post("/login", json=self.credentials)
        if response.status_code == 200:
            self.session = {"X-Session": response.json()["session"]}

    @task(1)
    def log_in_again(self) -> None:
        old = self.session.get("X-Session")
        self.log_in()
        if old != self.session.get("X-Session"):
            self.client.post("/logout", json={"session": old})

    @task(2)
    def watch_market(self) -> None:
        self.client.get("/market")

    @task(3)
    def check_portfolio(self) -> None:
        self.client.get("/portfolio", headers=self.session)

    @task(4)
    def trade(self) -> None:
        stock = random.randint(1, 4)
        selling = self.held[stock] > 0 and random.random() < 0.5
        quantity = self.held[stock] if selling else random.randint(1, 10)
        wish = {"stock": stock, "quantity": min(quantity, 100)}
        response = self.client.post("/sell" if selling else "/buy", json=wish, headers=self.session)
        if response.status_code == 200:
            self.held[stock] = response.json()["held"]

    @task(2)
    def exchange(self) -> None:
        wish = {"currency": random.choice(["EUR", "GBP"]), "amount": random.randint(100, 5000)}
        self.client.post("/exchange", json=wish, headers=self.session)
