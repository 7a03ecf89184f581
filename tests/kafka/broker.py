"""A Kafka to test against: librdkafka's mock cluster, or the broker that TURNKEEPER_TEST_KAFKA names."""

import ctypes
import os
import uuid
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

PRODUCE, PARTITIONS = 0, 3


class _Broker:
    def messages(self, topic):
        """All that a topic has, read without the product's code."""
        config = {"bootstrap.servers": self.address, "group.id": "test", "enable.partition.eof": True}
        consumer = Consumer({**config, "enable.auto.commit": False, "fetch.wait.max.ms": 10})
        consumer.assign(
            [TopicPartition(topic, n, confluent_kafka.OFFSET_BEGINNING) for n in range(PARTITIONS)]
        )
        found, ended = [], set()
        while len(ended) < PARTITIONS:
            message = consumer.poll(60)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                ended.add(message.partition())
            else:
                found.append(message)
        consumer.close()
        return found

    def topic(self, limit=None):
        """A new topic. With `limit`, the broker refuses a message of a megabyte."""
        name = f"test.{uuid.uuid4().hex}"
        self._create(name, limit)
        return name


class RealBroker(_Broker):
    def __init__(self, address):
        self.address, self._admin = address, AdminClient({"bootstrap.servers": address})

    def _create(self, name, limit):
        config = {"max.message.bytes": str(limit)} if limit else {}
        self._admin.create_topics([NewTopic(name, PARTITIONS, config=config)])[name].result()

    def set_down(self):
        pytest.skip("only the mock cluster can be taken down")

    def fail_next(self, *codes):
        pytest.skip("only the mock cluster fails on demand")

    def missing_topic(self):
        pytest.skip("a real broker may create any topic")

    def close(self):
        pass


class MockBroker(_Broker):
    def __init__(self):
        package = Path(confluent_kafka.__file__).parent
        (path,) = [
            *package.parent.glob("confluent_kafka.libs/librdkafka*"),
            *package.glob(".dylibs/librdkafka*"),
        ]
        lib = self._lib = ctypes.CDLL(str(path))
        lib.rd_kafka_conf_new.restype = lib.rd_kafka_new.restype = c_void_p
        lib.rd_kafka_mock_cluster_new.restype, lib.rd_kafka_mock_cluster_bootstraps.restype = (
            c_void_p,
            c_char_p,
        )
        config = c_void_p(lib.rd_kafka_conf_new())
        lib.rd_kafka_conf_set(config, b"log_level", b"0", None, c_size_t(0))
        self._owner = c_void_p(lib.rd_kafka_new(0, config, None, c_size_t(0)))
        self._cluster = c_void_p(lib.rd_kafka_mock_cluster_new(self._owner, 1))
        self.address = lib.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()

    def _create(self, name, limit):
        assert self._lib.rd_kafka_mock_topic_create(self._cluster, name.encode(), PARTITIONS, 1) == 0
        if limit:
            # The mock has no limit, so it is told to answer as a broker with one would, on two topics.
            self.fail_next(*[KafkaError.MSG_SIZE_TOO_LARGE] * 2 * (1_000_000 // limit).bit_length())

    def set_down(self):
        assert self._lib.rd_kafka_mock_broker_set_down(self._cluster, 1) == 0

    def set_up(self):
        assert self._lib.rd_kafka_mock_broker_set_up(self._cluster, 1) == 0

    def fail_next(self, *codes):
        errors = (c_int * len(codes))(*codes)
        self._lib.rd_kafka_mock_push_request_errors_array(
            self._cluster, PRODUCE, c_size_t(len(codes)), errors
        )

    def missing_topic(self):
        self._lib.rd_kafka_mock_topic_set_error(self._cluster, b"missing", KafkaError.UNKNOWN_TOPIC_OR_PART)
        return "missing"

    def close(self):
        self._lib.rd_kafka_mock_cluster_destroy(self._cluster)
        self._lib.rd_kafka_destroy(self._owner)


def open_broker():
    address = os.environ.get("TURNKEEPER_TEST_KAFKA")
    return RealBroker(address) if address else MockBroker()
