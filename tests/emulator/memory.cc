// Device addresses lie where nothing is mapped. The bytes are elsewhere, between red zones.

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <set>

#include "emulator.h"

namespace emulator {
namespace {

constexpr size_t kRedZone = 256;
/// Not a canonical address on x86-64.
constexpr CUdeviceptr kFirstAddress = 0x00de'0000'0000'0000;

struct Allocation {
  explicit Allocation(size_t size)
      : bytes(size),
        room(static_cast<char*>(std::aligned_alloc(kRedZone, size / kRedZone * kRedZone + 3 * kRedZone)),
             std::free) {
    std::memset(room.get(), -1, bytes + 2 * kRedZone);
  }

  char* data() const { return room.get() + kRedZone; }

  bool is_intact() const {
    return std::count(room.get(), data(), -1) + std::count(data() + bytes, data() + bytes + kRedZone, -1) ==
           2 * kRedZone;
  }

  size_t bytes;
  std::unique_ptr<char, void (*)(void*)> room;
};

auto& allocations = *new std::map<CUdeviceptr, Allocation>();
auto& pinned = *new std::map<CUdeviceptr, size_t>();
CUdeviceptr next_address = kFirstAddress;

char* find(CUdeviceptr address, size_t bytes) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  const auto& [first, allocation] = *--found;
  return address + bytes <= first + allocation.bytes ? allocation.data() + (address - first) : nullptr;
}

bool is_pinned(CUdeviceptr address) {
  auto found = pinned.upper_bound(address);
  if (found == pinned.begin()) return false;
  const auto& [first, bytes] = *--found;
  return address < first + bytes;
}

bool is_host_address(unsigned long word) {
  unsigned char resident = 0;
  return word >> 40 != 0 && word >> 47 == 0 &&
         mincore(std::bit_cast<void*>(word & ~4095UL), 1, &resident) == 0;
}

}  // namespace

char* translate(const void* address, size_t bytes) {
  char* data = find(reinterpret_cast<CUdeviceptr>(address), bytes);
  require(data != nullptr, "memory was used outside any live allocation");
  return data;
}

void translate_arguments(std::vector<unsigned long>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] >= kFirstAddress && words[i] < next_address) {
      words[i] = reinterpret_cast<unsigned long>(translate(std::bit_cast<void*>(words[i]), 0));
    } else if (is_pinned(words[i])) {
      ++i;  // After the place for a fault comes its site, which a kernel only hands back.
    } else {
      require(!is_host_address(words[i]), "a kernel was given pageable memory");
    }
  }
}

}  // namespace emulator

using namespace emulator;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  bool fits = true;
  const CUresult status = driver_call([&] {
    require_no_capture();
    require(bytes > 0, "an allocation may not be empty");
    fits = bytes <= static_cast<size_t>(std::max(number("memory") - number("allocated"), 0L));
    if (!fits) return;
    allocations.emplace(*address = next_address, bytes);
    next_address += (bytes / kRedZone + 2) * kRedZone;
    number("allocated") += bytes;
    ++number("allocations");
  });
  return fits ? status : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  return driver_call([&] {
    require_no_capture();
    run_all_streams();
    const auto freed = allocations.extract(address);
    require(!freed.empty(), "what was freed is no allocation");
    number("allocated") -= freed.mapped().bytes;
    require(freed.mapped().is_intact(), "a kernel wrote outside an allocation");
  });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return driver_call([&] {
    require_no_capture();
    require((flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0, "only mapped host memory is emulated");
    pinned[reinterpret_cast<CUdeviceptr>(*memory = std::memset(std::malloc(bytes), -1, bytes))] = bytes;
    ++number("allocations");
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned /*flags*/) {
  return driver_call([&] {
    require(is_pinned(*address = reinterpret_cast<CUdeviceptr>(memory)), "the memory is not pinned");
  });
}

CUresult cuMemFreeHost(void* memory) {
  return driver_call([&] {
    require(pinned.erase(reinterpret_cast<CUdeviceptr>(memory)) == 1, "the memory is not pinned");
    std::free(memory);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  bool found = false;
  driver_call([&] {
    require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, "only the device of an address is emulated");
    *static_cast<int*>(value) = 0;
    found = find(address, 1) != nullptr;
  });
  return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return driver_call([&] {
    require_no_capture();
    number("pageable_copies") += is_pinned(reinterpret_cast<CUdeviceptr>(from)) ? 0 : 1;
    enqueue(stream, [=] { std::memcpy(translate(std::bit_cast<void*>(to), bytes), from, bytes); });
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return driver_call([&] {
    require_no_capture();
    number("pageable_copies") += is_pinned(reinterpret_cast<CUdeviceptr>(to)) ? 0 : 1;
    enqueue(stream, [=] { std::memcpy(to, translate(std::bit_cast<void*>(from), bytes), bytes); });
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return driver_call([&] {
    require_no_capture();
    enqueue(stream, [=] {
      std::memcpy(translate(std::bit_cast<void*>(to), bytes), translate(std::bit_cast<void*>(from), bytes),
                  bytes);
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return driver_call([&] {
    require_no_capture();
    enqueue(stream, [=] { std::memset(translate(std::bit_cast<void*>(to), bytes), value, bytes); });
  });
}
