package main

import (
	"bufio"
	"io"
	"maps"

	"catnap/guest/channel"
	"catnap/guest/files"
	"catnap/guest/watch"
)

func init() {
	maps.Copy(handlers, map[string]handler{
		"read": func(_ *agent, c *call, r request) (any, error) { return nil, files.Read(r.Target, r.Range, c.sendFile) },
		"write": func(_ *agent, c *call, r request) (any, error) {
			var content io.Reader = c.Stream
			if r.Gzip {
				content = files.Gunzipped(content)
			}
			path, err := files.Write(r.Target, r.Mode, r.Attributes, content)
			return map[string]string{"path": path}, err
		},
		"edit": func(_ *agent, _ *call, r request) (any, error) {
			count, err := r.Edit.Apply(r.Target)
			return map[string]int{"count": count}, err
		},
		"remove": func(_ *agent, _ *call, r request) (any, error) { return nothing, files.Remove(r.Target, r.Recursive) },
		"stat":   func(_ *agent, _ *call, r request) (any, error) { return files.Stat(r.Target, r.Follow) },
		"mkdir":  func(_ *agent, _ *call, r request) (any, error) { return files.MakeFolder(r.Target, r.Mode) },
		"move":   func(_ *agent, _ *call, r request) (any, error) { return files.Move(r.Target, r.To, r.Overwrite) },
		"chmod": func(_ *agent, _ *call, r request) (any, error) {
			return files.ChangeMode(r.Target, r.NewMode, r.Recursive)
		},
		"unpack":  func(_ *agent, c *call, r request) (any, error) { return nothing, files.Unpack(r.Target, c) },
		"list":    listFolder,
		"glob":    finding(files.Glob),
		"search":  finding(files.Search),
		"pack":    pack,
		"inspect": inspect,

		"watch": sendChanges,
		"openPoller": func(a *agent, _ *call, r request) (any, error) {
			return nothing, a.pollers.Open(r.ID, r.watchSettings())
		},
		"poll":        poll,
		"closePoller": func(a *agent, _ *call, r request) (any, error) { return nothing, a.pollers.Close(r.ID) },

		"beginUpload":    func(a *agent, _ *call, r request) (any, error) { return a.uploads.Begin(r.ID, r.Target, r.Mode, r.Tar) },
		"getUpload":      func(a *agent, _ *call, r request) (any, error) { return a.uploads.Get(r.ID) },
		"putPart":        func(a *agent, c *call, r request) (any, error) { return a.uploads.Put(r.ID, r.Offset, c.Stream) },
		"completeUpload": func(a *agent, _ *call, r request) (any, error) { return a.uploads.Complete(r.ID, r.Size) },
		"abortUpload":    func(a *agent, _ *call, r request) (any, error) { return nothing, a.uploads.Abort(r.ID) },
	})
}

func (c *call) sendFile(extent files.Extent, content io.Reader) error {
	first := make([]byte, min(extent.Length, 16<<10))
	if _, err := io.ReadFull(content, first); err != nil {
		return err
	}
	if int64(len(first)) == extent.Length {
		return c.answer(extent, first)
	}
	if _, err := c.Write(append(c.head(reply{Result: extent}), first...)); err != nil {
		return err
	}
	// Four full frames at a time. A file that shrank ends in a reset, never as if it were whole.
	count, err := io.CopyBuffer(c, content, make([]byte, 4*channel.MaxPayloadBytes))
	if err != nil {
		return err
	}
	if count+int64(len(first)) < extent.Length {
		return io.ErrUnexpectedEOF
	}
	return c.Finish(nil)
}

func listFolder(_ *agent, c *call, r request) (any, error) {
	entries, err := files.List(r.Target)
	if err != nil {
		return nil, err
	}
	return sendItems(c, entries)
}

func inspect(_ *agent, c *call, r request) (any, error) {
	found, err := files.Inspect(r.Target, r.Depth)
	if err != nil {
		return nil, err
	}
	return sendItems(c, found)
}

func finding(find func(files.Target, files.Query, files.Sink) (files.Summary, error)) handler {
	return func(_ *agent, c *call, r request) (any, error) {
		summary, err := find(r.Target, r.Query, c)
		if err != nil {
			return nil, err
		}
		return nil, c.finish(recordEnd, summary)
	}
}

// byteRecords lets a body end in an error, which bare bytes could not.
type byteRecords struct{ *call }

const maxRecordBytes = 128 << 10

func (b byteRecords) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; rest = rest[min(len(rest), maxRecordBytes):] {
		if err := b.record(recordBytes, rest[:min(len(rest), maxRecordBytes)]); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func pack(_ *agent, c *call, r request) (any, error) {
	archive := bufio.NewWriterSize(byteRecords{c}, maxRecordBytes)
	if err := files.Pack(r.Target, r.Exclude, archive); err != nil {
		return nil, err
	}
	if err := archive.Flush(); err != nil {
		return nil, err
	}
	return nil, c.finish(recordEnd, nothing)
}

func (r request) watchSettings() watch.Settings {
	return watch.Settings{Target: r.Target, Recursive: r.Recursive, Exclude: r.Exclude, Detailed: r.Detailed}
}

func poll(a *agent, c *call, r request) (any, error) {
	path, events, err := a.pollers.Poll(r.ID, r.Poll)
	if err != nil {
		return nil, err
	}
	c.begin(map[string]string{"path": path})
	return sendItems(c, events)
}

// sendChanges goes on after the event Offset of the watch ID, if that is still the one for these settings.
func sendChanges(a *agent, c *call, r request) (any, error) {
	w, err := a.watches.Join(r.watchSettings())
	if err != nil {
		return nil, err
	}
	defer a.watches.Leave(w)
	seq := r.Offset
	if r.ID != w.ID {
		seq = w.Now()
	}
	c.begin(struct {
		ID  string `json:"id"`
		Seq int64  `json:"seq"`
	}{w.ID, seq})
	for {
		events, changed, failure := w.After(seq)
		for _, event := range events {
			seq = event.Seq
			_ = c.Add(event) // Flush returns its error again
		}
		if failure != nil {
			return nil, failure
		} else if changed == nil {
			return nil, c.finish(recordEnd, nothing)
		}
		if err := c.body.Flush(); err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-c.Closed():
			return nil, channel.ErrReset
		}
	}
}
