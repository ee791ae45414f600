package code

import (
	"bufio"
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"catnap/guest/output"
)

func TestPrintedCharactersStayWholeWhereverTheyAreCut(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		interpreter := NewInterpreter(nil, nil, func() (*os.File, error) { return os.CreateTemp(t.TempDir(), "") }, "")
		execution := interpreter.newExecution("", &context{}, Cell{})
		var wanted [2]string
		var rest [2][]byte
		for kind := range wanted {
			for range random.IntN(40) {
				wanted[kind] += []string{"a", "\n", "é", "語", "🐈", "\""}[random.IntN(6)]
			}
			rest[kind] = []byte(wanted[kind])
		}
		for len(rest[0])+len(rest[1]) > 0 {
			kind := random.IntN(2)
			count := min(len(rest[kind]), random.IntN(5))
			execution.print(output.Kind(kind), rest[kind][:count])
			rest[kind] = rest[kind][count:]
		}
		execution.end(nil, 0)

		var lines []byte
		if _, err := execution.Follow(func(piece []byte) error { lines = append(lines, piece...); return nil }, nil, nil); err != nil {
			t.Fatal(err)
		}
		got := map[string]string{}
		for line := range bytes.Lines(lines) {
			var event struct{ Type, Text string }
			if err := json.Unmarshal(line, &event); err != nil {
				t.Fatal(err)
			}
			got[event.Type] += event.Text
		}
		if got["stdout"] != wanted[0] || got["stderr"] != wanted[1] {
			t.Fatalf("seed %d: printed %q, and read %q", seed, wanted, got)
		}
	}
}

func TestALineThatIsTooLongIsDroppedAndTheNextIsRead(t *testing.T) {
	const limit = 50
	random := rand.New(rand.NewPCG(1, 1))
	var written []string
	for range 500 {
		written = append(written, strings.Repeat("x", random.IntN(2*limit))+"\n")
	}
	lines := bufio.NewReaderSize(strings.NewReader(strings.Join(written, "")), 16)
	for _, wanted := range written {
		if len(wanted) > limit {
			wanted = ""
		}
		if line, err := readLine(lines, limit); err != nil || string(line) != wanted {
			t.Fatalf("read %q and %v, not %q", line, err, wanted)
		}
	}
}
