// Package load keeps a short history of how busy and how full the guest is.
package load

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	interval   = 5 * time.Second
	maxSamples = 720
)

// Sample mirrors GuestSample in protocol/guest-results.ts.
type Sample struct {
	AtMs int64 `json:"atMs"`
	// Of all cores together, since the sample before.
	CPUPercent      float64 `json:"cpuPercent"`
	MemoryBytes     int64   `json:"memoryBytes"`
	UsedMemoryBytes int64   `json:"usedMemoryBytes"`
	CachedBytes     int64   `json:"cachedBytes"`
	DiskBytes       int64   `json:"diskBytes"`
	UsedDiskBytes   int64   `json:"usedDiskBytes"`
}

type ticks struct{ all, idle int64 }

type History struct {
	mutex   sync.Mutex
	samples []Sample
	last    ticks
}

// Start takes samples for ever. Standby stops its clock with all others.
func Start() *History {
	h := &History{}
	go func() {
		for range time.Tick(interval) {
			h.mutex.Lock()
			var sample Sample
			sample, h.last = take(h.last)
			h.samples = append(h.samples[max(0, len(h.samples)+1-maxSamples):], sample)
			h.mutex.Unlock()
		}
	}()
	return h
}

// Samples ends with one of this instant.
func (h *History) Samples() []Sample {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	now, _ := take(h.last)
	return append(slices.Clone(h.samples), now)
}

// numbersAfter returns those on the first line that starts with the name.
func numbersAfter(text []byte, name string) (numbers [8]int64) {
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+name)
	line, _, _ := strings.Cut(rest, "\n")
	for index, field := range strings.Fields(line) {
		if index < len(numbers) {
			numbers[index], _ = strconv.ParseInt(field, 10, 64) // a unit counts as 0
		}
	}
	return numbers
}

// InUse mirrors GuestMemory in hostd/channel/guest-replies.ts.
type InUse struct {
	UsedBytes int64 `json:"usedBytes"`
}

// Memory leaves out the caches, which the kernel would give up.
func Memory() InUse {
	memory, _ := os.ReadFile("/proc/meminfo") // gives 0 if root has hidden it
	return InUse{usedBytes(memory)}
}

func usedBytes(memory []byte) int64 {
	return (numbersAfter(memory, "MemTotal:")[0] - numbersAfter(memory, "MemAvailable:")[0]) << 10
}

// take gives 0 for what root has hidden.
func take(before ticks) (Sample, ticks) {
	cpu, _ := os.ReadFile("/proc/stat")
	memory, _ := os.ReadFile("/proc/meminfo")
	var disk syscall.Statfs_t
	_ = syscall.Statfs("/", &disk)

	counts := numbersAfter(cpu, "cpu ")
	now := ticks{idle: counts[3] + counts[4]}
	for _, count := range counts {
		now.all += count
	}
	elapsed := now.all - before.all
	bytesOf := func(name string) int64 { return numbersAfter(memory, name)[0] << 10 }
	return Sample{
		AtMs:            time.Now().UnixMilli(),
		CPUPercent:      min(100, max(0, float64(10_000*(elapsed-(now.idle-before.idle))/max(1, elapsed))/100)),
		MemoryBytes:     bytesOf("MemTotal:"),
		UsedMemoryBytes: usedBytes(memory),
		CachedBytes:     bytesOf("Cached:"),
		DiskBytes:       int64(disk.Blocks) * disk.Bsize,
		UsedDiskBytes:   int64(disk.Blocks-disk.Bfree) * disk.Bsize,
	}, now
}
