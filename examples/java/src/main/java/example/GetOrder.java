package example;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteBufferSerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Publishes an envelope in Avro's single-object encoding, and prints its final result. */
public final class GetOrder {
  private static final String PRINCIPAL = "agent-4";
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  /** Arguments, both optional: the bootstrap servers and the topic prefix. */
  public static void main(String[] args) throws Exception {
    String servers = args.length > 0 ? args[0] : "127.0.0.1:9092";
    String prefix = args.length > 1 ? args[1] : "tidegate.";
    String requestId = "java-" + UUID.randomUUID();
    Map<String, Object> writing = Map.of("bootstrap.servers", servers);
    Map<String, Object> reading =
        Map.of("bootstrap.servers", servers, "isolation.level", "read_committed");

    try (var producer =
            new KafkaProducer<>(writing, new StringSerializer(), new ByteBufferSerializer());
        var consumer =
            new KafkaConsumer<>(reading, new StringDeserializer(), new ByteArrayDeserializer())) {
      List<TopicPartition> partitions =
          consumer.partitionsFor(prefix + "results").stream()
              .map(info -> new TopicPartition(info.topic(), info.partition()))
              .toList();
      consumer.assign(partitions);
      // Fix the place to read from before sending, or a fast result could be missed.
      consumer.endOffsets(partitions).forEach(consumer::seek);

      producer.send(new ProducerRecord<>(prefix + "requests", requestId, envelope(requestId))).get();

      GenericRecord result = finalResult(consumer, requestId);
      System.out.println(requestId + ": " + result.get("status"));
      for (Object item : (List<?>) result.get("calls")) {
        GenericRecord call = (GenericRecord) item;
        System.out.println(call.get("tool") + ": " + call.get("output"));
      }
    }
  }

  private static ByteBuffer envelope(String requestId) throws IOException {
    Schema schema = schema("Envelope");
    GenericRecord principal =
        builderOf(schema, "principal").set("id", PRINCIPAL).set("roles", List.of("support")).build();
    // In Avro, free-form values are JSON text.
    GenericRecord operation =
        builderOf(schema, "operation")
            .set("tool", "get_order")
            .set("arguments", "{\"order_id\": \"1842\"}")
            .build();
    GenericRecord envelope =
        new GenericRecordBuilder(schema)
            .set("request_id", requestId)
            .set("principal", principal)
            .set("operation", operation)
            .build();
    return new BinaryMessageEncoder<GenericRecord>(GenericData.get(), schema).encode(envelope);
  }

  private static GenericRecord finalResult(KafkaConsumer<String, byte[]> consumer, String requestId)
      throws IOException {
    var decoder = new BinaryMessageDecoder<GenericRecord>(GenericData.get(), schema("Result"));
    Instant giveUp = Instant.now().plus(PATIENCE);
    while (Instant.now().isBefore(giveUp)) {
      for (var record : consumer.poll(Duration.ofMillis(200))) {
        if (!requestId.equals(record.key())) {
          continue;
        }
        GenericRecord result = decoder.decode(record.value());
        // Another principal may use the same request id. A refused identity is answered with none.
        Object principal = result.get("principal_id");
        boolean ours = principal == null || PRINCIPAL.equals(principal.toString());
        if (ours && result.get("tenant") == null && (Boolean) result.get("final")) {
          return result;
        }
      }
    }
    throw new IllegalStateException("There was no final result in " + PATIENCE.toSeconds() + " s.");
  }

  /** A builder for the record in a field of the type ["null", record]. */
  private static GenericRecordBuilder builderOf(Schema schema, String field) {
    return new GenericRecordBuilder(schema.getField(field).schema().getTypes().get(1));
  }

  private static Schema schema(String name) throws IOException {
    try (InputStream text = GetOrder.class.getResourceAsStream("/" + name + ".avsc")) {
      return new Schema.Parser().parse(text);
    }
  }
}
