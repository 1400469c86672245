// Does the everyday jobs of a Node.js service through amqplib, and fails on any surprise.
// Usage: node amqplib_client.js URL
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { EventEmitter, on, once } from "node:events";
import process from "node:process";
import amqp from "amqplib";

const text = (message) => message.content.toString();

async function privateQueue(channel, options = {}) {
  return (await channel.assertQueue("", { exclusive: true, ...options })).queue;
}

// Starts a consumer, and returns a function that waits for its next delivery.
async function consume(channel, queue, options = {}) {
  const emitter = new EventEmitter();
  const deliveries = on(emitter, "delivery");
  await channel.consume(queue, (message) => emitter.emit("delivery", message), options);
  return async () => (await deliveries.next()).value[0];
}

const jobs = {
  async workQueue(channel) {
    const queue = await privateQueue(channel);
    for (let n = 0; n < 2000; n++) channel.sendToQueue(queue, Buffer.from(`${n}`));
    await channel.waitForConfirms();
    await channel.prefetch(50);
    const next = await consume(channel, queue);
    for (let n = 0; n < 2000; n++) {
      const message = await next();
      assert.equal(text(message), `${n}`);
      channel.ack(message);
    }
    assert.equal((await channel.checkQueue(queue)).messageCount, 0);
  },

  async topicWithHeadersAndLargeBody(channel) {
    const queue = await privateQueue(channel);
    const headers = { big: 2 ** 40, real: -1.5, list: [1, "é", null], raw: Buffer.from([0, 255]) };
    const body = randomBytes(300_000);
    await channel.bindQueue(queue, "amq.topic", `${queue}.*.error`);
    const next = await consume(channel, queue, { noAck: true });
    channel.publish("amq.topic", `${queue}.disk.info`, Buffer.from("unwanted"));
    channel.publish("amq.topic", `${queue}.disk.error`, body, { headers });
    const message = await next();
    assert.ok(message.content.equals(body));
    assert.deepEqual(message.properties.headers, headers);
  },

  async directReplyTo(channel) {
    const [queue, replyTo] = [await privateQueue(channel), "amq.rabbitmq.reply-to"];
    const nextRequest = await consume(channel, queue, { noAck: true });
    const nextReply = await consume(channel, replyTo, { noAck: true });
    channel.sendToQueue(queue, Buffer.from("ping"), { replyTo, correlationId: "7" });
    const { replyTo: address, correlationId } = (await nextRequest()).properties;
    channel.sendToQueue(address, Buffer.from("pong"), { correlationId });
    const reply = await nextReply();
    assert.deepEqual([text(reply), reply.properties.correlationId], ["pong", "7"]);
  },

  async deadLetter(channel) {
    const dead = await privateQueue(channel);
    const options = { deadLetterExchange: "", deadLetterRoutingKey: dead };
    const queue = await privateQueue(channel, options);
    const [next, nextDead] = [await consume(channel, queue), await consume(channel, dead)];
    channel.sendToQueue(queue, Buffer.from("poison"));
    channel.nack(await next(), false, false);
    const [death] = (await nextDead()).properties.headers["x-death"];
    assert.deepEqual([death.queue, death.reason, death.count], [queue, "rejected", 1]);
  },

  async mandatoryReturn(channel) {
    channel.publish("amq.direct", "nobody binds this", Buffer.from("back"), { mandatory: true });
    const [message] = await once(channel, "return");
    assert.deepEqual([text(message), message.fields.replyCode], ["back", 312]);
  },

  async cancelNotification(channel) {
    const queue = await privateQueue(channel);
    const next = await consume(channel, queue);
    await channel.deleteQueue(queue);
    assert.equal(await next(), null);
  },

  async channelError(channel) {
    channel.on("error", (error) => assert.equal(error.code, 404));
    await assert.rejects(channel.checkQueue("nobody declares this"), /NOT_FOUND - no queue/);
  },
};

const connection = await amqp.connect(process.argv[2]);
for (const [name, job] of Object.entries(jobs)) {
  await job(await connection.createConfirmChannel());
  process.stdout.write(`ok ${name}\n`);
}
await connection.close();
process.stdout.write("done\n");
