package main

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"io"

	"catnap/guest/channel"
	"catnap/guest/code"
	"catnap/guest/compare"
	"catnap/guest/fault"
	"catnap/guest/files"
	"catnap/guest/load"
	"catnap/guest/network"
	"catnap/guest/process"
	"catnap/guest/runs"
	"catnap/guest/services"
)

const maxHeadBytes = 4 << 20

// request mirrors GuestRequest in protocol/guest.ts.
type request struct {
	Op string `json:"op"`
	// Once names a call that must take effect only once, however often it is sent.
	Once string `json:"once"`
	// ID is that of a process or an upload, or the name of a service.
	ID        string `json:"id"`
	TimeoutMs *int64 `json:"timeoutMs"`
	Offset    int64  `json:"offset"`

	Command   process.Command `json:"command"`
	Input     process.Input   `json:"input"`
	Window    process.Size    `json:"window"`
	Signal    int             `json:"signal"`
	Tree      bool            `json:"tree"`
	TailBytes *int64          `json:"tailBytes"`
	Follow    bool            `json:"follow"`
	Plan      services.Plan   `json:"plan"`

	Target    files.Target `json:"target"`
	Range     *files.Range `json:"range"`
	Recursive bool         `json:"recursive"`
	Mode      *uint32      `json:"mode"`
	NewMode   uint32       `json:"newMode"`
	To        string       `json:"to"`
	Overwrite bool         `json:"overwrite"`
	Query     files.Query  `json:"query"`
	Exclude   []string     `json:"exclude"`
	Tar       bool         `json:"tar"`
	Gzip      bool         `json:"gzip"`
	Size      int64        `json:"size"`
	Depth     int          `json:"depth"`
	Edit      files.Edit   `json:"edit"`
	Detailed  bool         `json:"detailed"`
	Poll      string       `json:"poll"`

	Attributes map[string]string `json:"attributes"`

	Port uint16 `json:"port"`

	Cell code.Cell `json:"cell"`

	Watch     runs.Settings  `json:"watch"`
	Testimony runs.Testimony `json:"testimony"`

	Preparation preparation        `json:"preparation"`
	Comparison  compare.Comparison `json:"comparison"`
}

type reply struct {
	Result any          `json:"result,omitempty"`
	Error  *fault.Fault `json:"error,omitempty"`
}

var nothing = struct{}{}

// handler returns the call's result, unless it has sent a reply of its own.
type handler func(a *agent, c *call, r request) (any, error)

var handlers = map[string]handler{
	"ping":   func(*agent, *call, request) (any, error) { return nothing, nil },
	"dial":   dial,
	"memory": func(*agent, *call, request) (any, error) { return load.Memory(), nil },
	"load":   func(a *agent, c *call, _ request) (any, error) { return sendItems(c, a.load.Samples()) },
}

// dial makes the rest of the stream a connection to a port of this guest.
func dial(_ *agent, c *call, r request) (any, error) {
	connection, err := network.Dial(r.Port)
	if err != nil {
		return nil, err
	}
	_, _ = c.Write(c.head(reply{Result: nothing})) // Splice meets the same reset
	c.Splice(connection)
	return nil, nil
}

// call is a stream that carries, each way, a JSON head after its length and then a body.
type call struct {
	*channel.Stream
	replied bool
	body    *bufio.Writer
}

func (c *call) readRequest() (r request, err error) {
	var length [4]byte
	if _, err := io.ReadFull(c, length[:]); err != nil {
		return r, err
	}
	size := binary.LittleEndian.Uint32(length[:])
	if size > maxHeadBytes {
		return r, fault.New(fault.TooLarge, "the request has %d bytes, and the limit is %d", size, maxHeadBytes)
	}
	head := make([]byte, size)
	if _, err := io.ReadFull(c, head); err != nil {
		return r, err
	}
	return r, json.Unmarshal(head, &r)
}

func (c *call) head(r reply) []byte {
	c.replied = true
	text, _ := json.Marshal(r) // replies hold only strings and numbers
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...)
}

func (c *call) answer(result any, body []byte) error {
	head := c.head(reply{Result: result})
	if len(body) <= 16<<10 {
		return c.Finish(append(head, body...))
	}
	if _, err := c.Write(head); err != nil {
		return err
	}
	return c.Finish(body)
}

// begin starts a reply with a body of records. Its writer keeps its first error, and finish returns it.
func (c *call) begin(result any) {
	if c.body == nil {
		c.body = bufio.NewWriterSize(c.Stream, channel.MaxPayloadBytes)
		_, _ = c.body.Write(c.head(reply{Result: result}))
	}
}

// The kinds of record, which docs/formats.md describes.
const (
	recordBytes = iota + 1
	recordStdout
	recordStderr
	recordItem
	recordEnd
	recordError
)

func recordHeader(out []byte, kind byte, length int) []byte {
	return binary.LittleEndian.AppendUint32(append(out, kind), uint32(length))
}

func (c *call) record(kind byte, payload []byte) error {
	c.begin(nothing)
	_, _ = c.body.Write(recordHeader(nil, kind, len(payload)))
	_, err := c.body.Write(payload)
	return err
}

func (c *call) jsonRecord(kind byte, value any) error {
	text, _ := json.Marshal(value) // as in head
	return c.record(kind, text)
}

func (c *call) Add(item any) error { return c.jsonRecord(recordItem, item) }

func (c *call) finish(kind byte, last any) error {
	_ = c.jsonRecord(kind, last) // Flush returns its error again
	if err := c.body.Flush(); err != nil {
		return err
	}
	return c.Finish(nil)
}

func sendItems[Item any](c *call, items []Item) (any, error) {
	for _, item := range items {
		if err := c.Add(item); err != nil {
			return nil, err
		}
	}
	return nil, c.finish(recordEnd, nothing)
}

// serve's own writes fail only if hostd has stopped listening.
func (a *agent) serve(stream *channel.Stream) {
	defer stream.Reset()
	c := &call{Stream: stream}
	result, err := a.dispatch(c)
	switch {
	case err != nil && c.body != nil:
		_ = c.finish(recordError, fault.Of(err))
	case c.replied:
	case err != nil:
		_ = c.Finish(c.head(reply{Error: fault.Of(err)}))
	default:
		_ = c.answer(result, nil)
	}
}

func (a *agent) dispatch(c *call) (any, error) {
	r, err := c.readRequest()
	if err != nil {
		return nil, err
	}
	handle := handlers[r.Op]
	if handle == nil {
		return nil, fault.New(fault.Invalid, "this sandbox's agent does not know the call %q", r.Op)
	}
	if r.Once == "" {
		return handle(a, c, r)
	}
	return a.outcomes.once(r.Once, func() (any, error) { return handle(a, c, r) })
}
