package channel

import (
	"encoding/binary"
	"io"
	"sync"
	"time"
)

const ackEveryFrames = 16

// Link numbers frames and keeps them until hostd acknowledges them, so that streams outlast a cut.
type Link struct {
	port      io.ReadWriter
	onStream  func(*Stream)
	onControl func([]byte)

	mutex          sync.Mutex
	session        [8]byte
	sent, received uint32
	acknowledged   uint32   // the value of received that hostd was last told
	unacknowledged [][]byte // encoded; the last has the number sent-1
	streams        map[uint32]*Stream
	lastOpened     uint32
}

// NewLink calls onStream in a goroutine of its own for each stream. onControl is called in the order
// of arrival, and no later frame is looked at until it returns.
func NewLink(port io.ReadWriter, onStream func(*Stream), onControl func([]byte)) *Link {
	return &Link{port: port, onStream: onStream, onControl: onControl, streams: map[uint32]*Stream{}}
}

// Serve returns only if the port fails.
func (l *Link) Serve() error {
	input := decoder{onGreeting: l.attach, onFrame: l.receive}
	for {
		buffer := input.room()
		count, err := l.port.Read(buffer)
		input.push(buffer[:count])
		if err == io.EOF {
			// The port reads as ended, without blocking, for as long as no hostd is connected.
			time.Sleep(20 * time.Millisecond)
		} else if err != nil {
			return err
		}
	}
}

// Open begins a stream to hostd with its first bytes, which must fit one frame. The guest's streams have even numbers.
func (l *Link) Open(first []byte) *Stream {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.lastOpened += 2
	stream := newStream(l, l.lastOpened)
	stream.credit -= len(first)
	l.streams[stream.id] = stream
	l.send(frame{kind: kindData, flags: flagOpen, stream: stream.id, payload: first})
	return stream
}

func (l *Link) attach(hello greeting) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if hello.session != l.session {
		for _, stream := range l.streams {
			stream.fail()
		}
		l.session, l.sent, l.received, l.acknowledged, l.unacknowledged = hello.session, 0, 0, 0, nil
	}
	hello.version = Version
	l.write(hello.encode())
	for _, kept := range l.unacknowledged {
		l.transmit(kept)
	}
}

func (l *Link) receive(f frame) {
	if l.accept(f) && f.kind == kindControl {
		l.onControl(f.payload)
	}
}

// accept reports whether the frame is new.
func (l *Link) accept(f frame) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for len(l.unacknowledged) > 0 && int32(f.ack-(l.sent-uint32(len(l.unacknowledged)))) > 0 {
		recycle(l.unacknowledged[0])
		l.unacknowledged[0] = nil
		l.unacknowledged = l.unacknowledged[1:]
	}
	if f.kind == kindAck || f.number != l.received {
		return false
	}
	l.received++
	l.deliver(f)
	if l.received-l.acknowledged >= ackEveryFrames {
		l.transmit(frame{kind: kindAck}.encode())
	}
	return true
}

func (l *Link) deliver(f frame) {
	if f.kind == kindData && f.flags&flagOpen != 0 {
		l.streams[f.stream] = newStream(l, f.stream)
		go l.onStream(l.streams[f.stream])
	}
	stream := l.streams[f.stream]
	switch {
	case stream == nil:
	case f.kind == kindData:
		stream.input.Write(f.payload)
		stream.inputEnded = f.flags&flagEnd != 0
		stream.changed.Broadcast()
	case f.kind == kindCredit && len(f.payload) == 4:
		stream.credit += int(binary.LittleEndian.Uint32(f.payload))
		stream.changed.Broadcast()
	case f.kind == kindReset:
		stream.fail()
	}
}

// send needs the mutex.
func (l *Link) send(f frame) {
	f.number = l.sent
	l.sent++
	encoded := f.encode()
	l.unacknowledged = append(l.unacknowledged, encoded)
	l.transmit(encoded)
}

func (l *Link) transmit(encoded []byte) {
	l.acknowledged = l.received
	binary.LittleEndian.PutUint32(encoded[ackPosition:], l.received)
	l.write(encoded)
}

// write retries, since the port's driver fails a write when the guest is short of memory.
func (l *Link) write(bytes []byte) {
	for range 500 {
		count, err := l.port.Write(bytes)
		if err == nil {
			return
		}
		bytes = bytes[count:]
		time.Sleep(10 * time.Millisecond)
	}
}
