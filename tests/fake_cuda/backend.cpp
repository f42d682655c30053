// Tells torch that it has one CUDA device, so that autograd accepts fake tensors there.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace at {

class OnlyDevice final : public c10::impl::NoOpDeviceGuardImpl<kCUDA> {
  Device getDevice() const override { return {kCUDA, 0}; }
  Stream getStream(Device) const noexcept override { return Stream(Stream::DEFAULT, getDevice()); }
  // Autograd orders its streams with events, and there is nothing to order.
  void record(void**, const Stream&, DeviceIndex, EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};

struct FakeHooks final : CUDAHooksInterface {
  explicit FakeHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return false; }
};
// This has to be loaded before torch, which keeps the first hooks that it asks for.
C10_REGISTER_CLASS_WITH_PRIORITY(CUDAHooksRegistry, CUDAHooks, c10::REGISTRY_PREFERRED, FakeHooks)

// This has to be called after torch is loaded, to take the place of its own device.
extern "C" void use_fake_device() { c10::impl::DeviceGuardImplRegistrar(kCUDA, new OnlyDevice); }

}  // namespace at
