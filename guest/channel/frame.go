// Package channel is the guest's end of the link to hostd. docs/formats.md describes the bytes.
package channel

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"
)

const (
	Version = 1

	headerBytes     = 16
	ackPosition     = 12
	maxFrameBytes   = 32 << 10
	MaxPayloadBytes = maxFrameBytes - headerBytes - 1
	trailer         = 0xa5

	kindData    = 1
	kindCredit  = 2
	kindReset   = 3
	kindControl = 4
	kindAck     = 5
	kindShut    = 6

	flagOpen = 1
	flagEnd  = 2

	greetingBytes = 8 + 16 + 4 + 8 + 1
)

var marker = []byte("\xffcatnap\xfe")

type frame struct {
	kind, flags         byte
	stream, number, ack uint32
	payload             []byte
}

// Buffers for large frames, which are used again once hostd has acknowledged them.
var frameBuffers = sync.Pool{New: func() any { return new([maxFrameBytes]byte) }}

func recycle(encoded []byte) {
	if cap(encoded) == maxFrameBytes {
		frameBuffers.Put((*[maxFrameBytes]byte)(encoded[:maxFrameBytes]))
	}
}

func (f frame) encode() (out []byte) {
	if size := headerBytes + len(f.payload) + 1; size > maxFrameBytes/2 {
		out = frameBuffers.Get().(*[maxFrameBytes]byte)[:0]
	} else {
		out = make([]byte, 0, size)
	}
	out = binary.LittleEndian.AppendUint16(append(out, f.kind, f.flags), uint16(len(f.payload)))
	for _, field := range [...]uint32{f.stream, f.number, f.ack} {
		out = binary.LittleEndian.AppendUint32(out, field)
	}
	return append(append(out, f.payload...), trailer)
}

type greeting struct {
	nonce   [16]byte
	version uint32
	session [8]byte
}

func (g greeting) encode() []byte {
	out := append(bytes.Clone(marker), g.nonce[:]...)
	out = binary.LittleEndian.AppendUint32(out, g.version)
	return append(append(out, g.session[:]...), trailer)
}

// decoder reads a byte stream that may have been cut anywhere. hostd sends a frame's length of zeros
// before each greeting, so a cut frame ends in a zero instead of the trailer. The marker is looked
// for only after that, and so never inside a user's data.
type decoder struct {
	pending    []byte
	aligned    bool
	onGreeting func(greeting)
	onFrame    func(frame) // its payload is valid during the call alone
}

// room is where to read the next bytes, so that push has nothing to copy.
func (d *decoder) room() []byte {
	d.pending = slices.Grow(d.pending, maxFrameBytes)
	return d.pending[len(d.pending):cap(d.pending)]
}

func (d *decoder) push(chunk []byte) {
	d.pending = append(d.pending, chunk...)
	rest := d.pending
	for {
		step := d.hunt
		if d.aligned {
			step = d.readFrame
		}
		used := step(rest)
		if used == 0 {
			break
		}
		rest = rest[used:]
	}
	d.pending = d.pending[:copy(d.pending, rest)]
}

func (d *decoder) hunt(input []byte) (used int) {
	start := bytes.Index(input, marker)
	if start < 0 {
		return max(0, len(input)-len(marker))
	}
	if start > 0 || len(input) < greetingBytes {
		return start
	}
	if input[greetingBytes-1] == trailer {
		d.aligned = true
		d.onGreeting(greeting{
			nonce:   [16]byte(input[8:24]),
			version: binary.LittleEndian.Uint32(input[24:]),
			session: [8]byte(input[28:36]),
		})
	}
	return greetingBytes
}

func (d *decoder) readFrame(input []byte) (used int) {
	if len(input) < headerBytes {
		return 0
	}
	length := int(binary.LittleEndian.Uint16(input[2:]))
	if input[0] < kindData || input[0] > kindShut || length > MaxPayloadBytes {
		d.aligned = false
		return 1
	}
	size := headerBytes + length + 1
	if len(input) < size {
		return 0
	}
	if input[size-1] != trailer {
		d.aligned = false
		return size
	}
	d.onFrame(frame{
		kind:    input[0],
		flags:   input[1],
		stream:  binary.LittleEndian.Uint32(input[4:]),
		number:  binary.LittleEndian.Uint32(input[8:]),
		ack:     binary.LittleEndian.Uint32(input[ackPosition:]),
		payload: input[headerBytes : size-1],
	})
	return size
}
