package compare

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	maxResidents  = 10000
	maxShownBytes = 500
	kernelThread  = 0x200000 // PF_KTHREAD
)

type Resident struct {
	Pid         int    `json:"pid"`
	StartTicks  int64  `json:"startTicks"`
	Cmd         string `json:"cmd"`
	MemoryBytes int64  `json:"memoryBytes"`
}

// parseStat reads /proc/PID/stat, in which the name may hold spaces and brackets.
func parseStat(text string) (resident Resident, isUsers bool) {
	const state, flags, started, residentPages = 0, 6, 19, 21 // counted from after the name
	first, last := strings.Index(text, " ("), strings.LastIndex(text, ") ")
	if first < 0 || last < first+2 {
		return resident, false
	}
	fields := strings.Fields(text[last+2:])
	if len(fields) <= residentPages {
		return resident, false
	}
	number := func(text string) int64 {
		value, _ := strconv.ParseInt(text, 10, 64) // the kernel writes numbers
		return value
	}
	resident = Resident{int(number(text[:first])), number(fields[started]), text[first+2 : last], number(fields[residentPages]) * 4096}
	return resident, resident.Pid != 1 && fields[state] != "Z" && number(fields[flags])&kernelThread == 0
}

// Census lists the processes of user code.
func Census() (residents []Resident) {
	folders, _ := filepath.Glob("/proc/[0-9]*") // fails only for a malformed pattern
	for _, folder := range folders {
		stat, _ := os.ReadFile(folder + "/stat") // one that has ended has none
		resident, isUsers := parseStat(string(stat))
		if !isUsers || len(residents) == maxResidents {
			continue
		}
		line, _ := os.ReadFile(folder + "/cmdline")
		shown := bytes.TrimSpace(bytes.ReplaceAll(line[:min(len(line), maxShownBytes)], []byte{0}, []byte{' '}))
		resident.Cmd = strings.ToValidUTF8(cmp.Or(string(shown), resident.Cmd), "")
		residents = append(residents, resident)
	}
	return residents
}
