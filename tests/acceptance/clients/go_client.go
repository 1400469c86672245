// Does the everyday jobs of a Go service through amqp091-go, and fails on any surprise.
// Usage: go_client URL
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(got, wanted any) {
	if !reflect.DeepEqual(got, wanted) {
		log.Panicf("got %#v, wanted %#v", got, wanted)
	}
}

func privateQueue(channel *amqp.Channel, arguments amqp.Table) string {
	return must(channel.QueueDeclare("", false, false, true, false, arguments)).Name
}

func consume(channel *amqp.Channel, queue string) <-chan amqp.Delivery {
	return must(channel.Consume(queue, "", false, false, false, false, nil))
}

func publish(channel *amqp.Channel, queue string, message amqp.Publishing) {
	check(channel.PublishWithContext(context.Background(), "", queue, true, false, message))
}

// Several goroutines publish with confirms over one connection, so their frames interleave.
func concurrentPublishers(connection *amqp.Connection, channel *amqp.Channel) {
	const publishers, each = 4, 500
	queue, finished := privateQueue(channel, nil), make(chan bool)
	for id := 0; id < publishers; id++ {
		go func(name string) {
			own := must(connection.Channel())
			check(own.Confirm(false))
			confirms := own.NotifyPublish(make(chan amqp.Confirmation, each))
			for n := 0; n < each; n++ {
				publish(own, queue, amqp.Publishing{AppId: name, Body: []byte(strconv.Itoa(n))})
			}
			for tag := uint64(1); tag <= each; tag++ {
				expect(<-confirms, amqp.Confirmation{DeliveryTag: tag, Ack: true})
			}
			finished <- true
		}(strconv.Itoa(id))
	}
	check(channel.Qos(100, 0, false))
	deliveries, next := consume(channel, queue), map[string]int{}
	for n := 0; n < publishers*each; n++ {
		delivery := <-deliveries
		expect(string(delivery.Body), strconv.Itoa(next[delivery.AppId]))
		next[delivery.AppId]++
		check(delivery.Ack(false))
	}
	for id := 0; id < publishers; id++ {
		<-finished
	}
}

func fieldTypesSurviveDeadLettering(_ *amqp.Connection, channel *amqp.Channel) {
	headers := amqp.Table{
		"bool": true, "byte": byte(200), "int16": int16(-2), "int32": int32(-3),
		"int64": int64(1) << 40, "float32": float32(1.5), "float64": -0.1, "nil": nil,
		"decimal": amqp.Decimal{Scale: 2, Value: 125}, "time": time.Unix(1600000000, 0),
		"bytes": []byte{0, 255}, "list": []any{"é", amqp.Table{"inner": int32(1)}},
	}
	dead := privateQueue(channel, nil)
	queue := privateQueue(channel, amqp.Table{
		"x-message-ttl": int32(10), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead,
	})
	publish(channel, queue, amqp.Publishing{Headers: headers})
	letter := <-consume(channel, dead)
	for name, value := range headers {
		expect(letter.Headers[name], value)
	}
	death := letter.Headers["x-death"].([]any)[0].(amqp.Table)
	expect([]any{death["queue"], death["reason"], death["count"]}, []any{queue, "expired", int64(1)})
}

func transaction(_ *amqp.Connection, channel *amqp.Channel) {
	queue := privateQueue(channel, nil)
	check(channel.Tx())
	publish(channel, queue, amqp.Publishing{Body: []byte("undone")})
	check(channel.TxRollback())
	publish(channel, queue, amqp.Publishing{Body: []byte("kept")})
	check(channel.TxCommit())
	expect(string((<-consume(channel, queue)).Body), "kept")
}

func returnsAndErrors(_ *amqp.Connection, channel *amqp.Channel) {
	const missing = "nobody declares this"
	returns := channel.NotifyReturn(make(chan amqp.Return, 1))
	publish(channel, missing, amqp.Publishing{})
	expect((<-returns).ReplyCode, uint16(amqp.NoRoute))
	_, err := channel.QueueDeclarePassive(missing, false, false, false, false, nil)
	expect(err.(*amqp.Error).Code, amqp.NotFound)
}

func main() {
	connection := must(amqp.Dial(os.Args[1]))
	for _, job := range []func(*amqp.Connection, *amqp.Channel){
		concurrentPublishers, fieldTypesSurviveDeadLettering, transaction, returnsAndErrors,
	} {
		job(connection, must(connection.Channel()))
	}
	check(connection.Close())
	fmt.Println("done")
}
