package drive

import (
	"bytes"
	"math/rand"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// memoryStore holds one file.
type memoryStore struct {
	sync.Mutex
	current string
	node    node
	chunks  []string
	data    [][]byte
}

func (m *memoryStore) life() string { return m.current }

func (m *memoryStore) read(string, fields) (answer, error) {
	return answer{Node: m.node, Chunks: slices.Clone(m.chunks)}, nil
}

func (m *memoryStore) change(_, _ string, f fields) (answer, error) {
	if version, isConditional := f["ifVersion"]; isConditional && version != m.node.Version {
		return answer{}, syscall.ESTALE
	}
	m.node.Version++
	m.node.Size, m.chunks = f["size"].(int64), f["chunks"].([]string)
	return answer{Node: m.node}, nil
}

func (m *memoryStore) getChunk(id string) ([]byte, error) {
	m.Lock()
	defer m.Unlock()
	index, err := strconv.Atoi(id)
	return m.data[index], err
}

func (m *memoryStore) putChunk(data []byte) (string, error) {
	m.Lock()
	defer m.Unlock()
	m.data = append(m.data, data)
	return strconv.Itoa(len(m.data) - 1), nil
}

func newGuest(t *testing.T, s store) *tree {
	return newTree(s, func() (*os.File, error) { return os.CreateTemp(t.TempDir(), "") })
}

func newStore() *memoryStore { return &memoryStore{current: "first", node: node{ID: 2, Type: "file"}} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contentOf(t *testing.T, guest *tree) (content []byte) {
	handle, err := guest.open(2, nil, false)
	must(t, err)
	must(t, guest.withFile(handle, func(f *file) error {
		content, err = f.read(0, 1<<30)
		return err
	}))
	must(t, guest.release(handle))
	return content
}

func TestOthersSeeExactlyWhatWasLastSaved(t *testing.T) {
	for seed := range int64(8) {
		random, shared := rand.New(rand.NewSource(seed)), newStore()
		writer, reader := newGuest(t, shared), newGuest(t, shared)
		handle, err := writer.open(2, nil, false)
		must(t, err)
		var local, saved []byte
		resize := func(size int) {
			local = append(local[:min(size, len(local))], make([]byte, max(0, size-len(local)))...)
		}
		for range 40 {
			position := random.Intn(4)*chunkBytes + []int{0, 1, 5000, chunkBytes - 1}[random.Intn(4)]
			must(t, writer.withFile(handle, func(f *file) error {
				switch random.Intn(6) {
				case 0:
					resize(position)
					return f.resize(int64(position))
				case 1:
					saved = slices.Clone(local)
					return f.save()
				case 2:
					return f.sendDirty()
				}
				data := bytes.Repeat([]byte{byte(1 + random.Intn(255))}, 1+random.Intn(maxWriteBytes))
				resize(max(len(local), position+len(data)))
				copy(local[position:], data)
				return f.write(int64(position), data)
			}))
			if !bytes.Equal(contentOf(t, writer), local) || !bytes.Equal(contentOf(t, reader), saved) {
				t.Fatalf("seed %d: the writer or the reader has other bytes than it should", seed)
			}
		}
	}
}

func TestAFileLeftOpenAcrossAForkOverwritesNothingNewer(t *testing.T) {
	for _, isOvertaken := range []bool{false, true} {
		shared := newStore()
		guest := newGuest(t, shared)
		handle, err := guest.open(2, nil, false)
		must(t, err)
		must(t, guest.withFile(handle, func(f *file) error { return f.write(0, []byte("old")) }))
		wantedErr, wanted := error(nil), "old"
		if shared.current = "second"; isOvertaken {
			must(t, newGuest(t, shared).truncate(2, 1))
			wantedErr, wanted = syscall.ESTALE, "\x00"
		}
		if err := guest.withFile(handle, (*file).save); err != wantedErr || string(contentOf(t, guest)) != wanted {
			t.Errorf("overtaken %v: the close gave %v, and left %q", isOvertaken, err, contentOf(t, guest))
		}
	}
}
