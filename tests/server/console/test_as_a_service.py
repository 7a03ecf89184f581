"""The console of a server with PostgreSQL, Kafka and declared actions."""

import re
from contextlib import closing

from actions.service import TOKEN, Service, declare
from kafka.broker import MockBroker
from playwright.sync_api import expect
from server.console.browsing import signed_in, use_shortcut
from support import need

from turnkeeper.testing.services import Postgres, postgres_programs


def test_it_lists_and_searches_on_postgresql_and_shows_actions_checks_disk_and_lag(rig, profile):
    need(postgres_programs(), "PostgreSQL is not installed")
    with Postgres() as postgres, closing(MockBroker()) as broker, Service() as shop:
        broker.set_down()
        declare(rig.data)
        rig.env |= {
            "TURNKEEPER_DATABASE_URL": postgres.new_database(),
            "TURNKEEPER_KAFKA_BROKERS": broker.address,
            "SHOP_URL": shop.url,
            "SHOP_TOKEN": TOKEN,
        }
        client = rig.client
        client.create_session(rig.workspace, "other")
        client.run(client.create_session(rig.workspace, "stocktake", actions=["shop"]).id, "stock 0 of nails")

        page = signed_in(profile, client, "/sessions?q=STOCKT")
        expect(page.locator(".row .about")).to_have_text(["stocktake stock 0 of nails"])
        page.locator("[data-row]").click()
        expect(page.locator(".tool .verdict")).to_have_text(["succeeded"])
        expect(page.locator(".ending")).to_contain_text("answered by action")

        use_shortcut(page, "w")
        expect(page.get_by_text("Nothing needs you just now")).to_be_visible()
        page.locator("#caller").click()
        expect(page.get_by_text("This browser")).to_be_visible()

        use_shortcut(page, "h")
        lag = page.locator("[data-region=kafka] dd").first
        expect(lag).to_have_text(re.compile("^[1-9]"))
        broker.set_up()
        expect(lag).to_have_text("0")
        expect(page.locator(".check", has_text="Deny rule").locator(".state")).to_be_visible()
        expect(page.get_by_text("Whole disk")).to_be_visible()
        page.close()
        client.stop_server()
