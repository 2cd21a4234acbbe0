from ipykernel.kernelapp import IPKernelApp

from imlir_kernel.kernel import ImlirKernel

IPKernelApp.launch_instance(kernel_class=ImlirKernel)
