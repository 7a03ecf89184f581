"""How far publishing to Kafka has come."""

from turnkeeper.api.admin import KafkaStatus
from turnkeeper.server.context import TheService
from turnkeeper.server.routing import Router

router = Router()


@router.route("GET", "/kafka")
async def kafka_status(service: TheService) -> KafkaStatus:
    """Get how far publishing has come. `lag` counts the journal records that no broker has acknowledged."""
    return await service.publishing.status()
