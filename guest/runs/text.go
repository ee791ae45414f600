package runs

import "catnap/guest/output"

const (
	maxLogBytes = 8 << 20
	// Of a longer log, this much of the end is kept too.
	logTailBytes = 256 << 10
)

// copyLog turns what a process prints into lines of JSON, and returns once that is complete.
func copyLog(printed *output.Log, write func([]byte)) {
	var pending [2][]byte
	var lines [][]byte
	send := func(kind output.Kind, text []byte) {
		if len(text) > 0 {
			lines = append(lines, toLine(Event{"type": [...]string{"stdout", "stderr"}[kind], "text": string(text)}))
		}
	}
	offset, written := int64(0), 0
	for isOver := false; !isOver; {
		end, closed, changed := printed.State()
		if written > maxLogBytes && closed && offset < end-logTailBytes {
			lines = append(lines, toLine(Event{"type": "log.gap", "bytes": end - logTailBytes - offset}))
			offset, pending = end-logTailBytes, [2][]byte{}
		}
		isOver = closed && offset == end
		switch {
		case isOver:
			send(output.Stdout, pending[output.Stdout])
			send(output.Stderr, pending[output.Stderr])
		case offset < end && (written <= maxLogBytes || closed):
			offset = printed.Read(offset, func(kind output.Kind, _ int64, data []byte) {
				data, pending[kind] = output.SplitWhole(append(pending[kind], data...))
				send(kind, data)
			})
		default:
			<-changed
		}
		for _, line := range lines {
			written += len(line)
			write(line)
		}
		lines = nil
	}
}
