package files

import (
	"compress/gzip"
	"errors"
	"io"

	"catnap/guest/fault"
)

type gunzipped struct {
	packed io.Reader
	plain  *gzip.Reader
}

// Gunzipped fails at its end unless the content is whole and has its checksum.
func Gunzipped(packed io.Reader) io.Reader { return &gunzipped{packed: packed} }

func (g *gunzipped) Read(buffer []byte) (count int, err error) {
	if g.plain == nil {
		g.plain, err = gzip.NewReader(g.packed)
	}
	if err == nil {
		if count, err = g.plain.Read(buffer); err == nil || err == io.EOF {
			return count, err
		}
	}
	if known := new(*fault.Fault); errors.As(err, known) {
		return count, err
	}
	return count, fault.New(fault.Invalid, "the body's gzip is damaged or cut off: %v", err)
}
