import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses the topic settings that a provider does. The start of a topic's name picks which. */
public class ManagedPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    static final Set<String> MSK_SERVERLESS = Set.of(
        "cleanup.policy", "compression.type", "max.message.bytes", "message.timestamp.type",
        "message.timestamp.difference.max.ms", "retention.bytes", "retention.ms");

    static boolean refuses(String topic, String key, String value) {
        return switch (topic.split("\\.")[0]) {
            case "msk" -> !MSK_SERVERLESS.contains(key);
            case "confluent" -> key.equals("unclean.leader.election.enable")
                || key.equals("delete.retention.ms") && Long.parseLong(value) > 60566400000L;
            case "timeless" -> key.equals("message.timestamp.type");
            default -> false;
        };
    }

    static void judge(String topic, Map<String, String> config) {
        config.forEach((key, value) -> {
            if (refuses(topic, key, value)) throw new PolicyViolationException("Not allowed here.");
        });
    }

    public void validate(CreateTopicPolicy.RequestMetadata request) {
        judge(request.topic(), request.configs());
    }

    public void validate(AlterConfigPolicy.RequestMetadata request) {
        judge(request.resource().name(), request.configs());
    }

    public void configure(Map<String, ?> properties) {}

    public void close() {}
}
